"""The record that makes a folder a dataset. It is written last, and lists every data file."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from tfstats_arrow.containers.sources import DATASET_MARKER
from tfstats_arrow.errors import Error

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    id_limit: int  # above every id in the dataset
    files: dict[str, list[str]]  # by table, the names of the files in its folder

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        (folder / DATASET_MARKER).write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    path = folder / DATASET_MARKER
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) != FORMAT_VERSION:
            cause = f"the dataset has format version {version}, and this release reads {FORMAT_VERSION}"
            raise Error(f"{cause}; upgrade tfstats-arrow", str(folder))
        manifest = Manifest(int(content["id_limit"]), content["files"])
        if not all(re.fullmatch(r"[\w-]+\.parquet", name) for names in manifest.files.values() for name in names):
            raise ValueError("it names a file outside the dataset")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Error(f"the dataset's record is damaged ({error})", str(path)) from None
    return manifest
