"""This module gives the script that draws a report's charts. Bundling it takes a second, so it is kept in a file."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import xxhash

from tfstats_arrow.answers.blocks.figure import NEEDS_EXTRA
from tfstats_arrow.errors import Error


def vega_script() -> str:
    """Return the script that defines vegaEmbed. A kept one is used only if it has the hash that its name says."""
    try:
        import vl_convert
    except ImportError as error:
        raise Error(f"a report needs vl-convert ({error}). {NEEDS_EXTRA}") from None
    stem = f"vega-{version('vl-convert-python')}"

    def name_of(script: bytes) -> str:
        return f"{stem}-{xxhash.xxh3_64_hexdigest(script)}.js"

    with suppress(OSError, RuntimeError):  # the second, if there is no home folder
        for file in _cache_folder().glob(f"{stem}-*.js"):
            if file.name == name_of(script := file.read_bytes()):
                return script.decode()
    bundle: Callable[..., str] = vl_convert.javascript_bundle
    script = bundle().encode()
    with suppress(OSError, RuntimeError):
        _cache_folder().mkdir(parents=True, exist_ok=True)
        (_cache_folder() / name_of(script)).write_bytes(script)
    return script.decode()


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfstats")
