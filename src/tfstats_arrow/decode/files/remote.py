"""Files and folders in S3 and GCS, and the means to treat them like local paths."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urlencode

from tfstats_arrow.errors import Error

REQUESTS_AT_ONCE = 16
PATIENCE_SECONDS = 20
_URL = re.compile(r"(s3|gs|gcs)://([^/]*@)?([\w.-]+)(/.*?)?(?:\?(\w+=.*))?", re.DOTALL)
_ODD_PART = re.compile(r"/\.{0,2}/")
_LEAST_FETCH, _MOST_FETCH = 1 << 19, 1 << 24
_S3_RETRIES = 8  # the pauses double from 50 ms, and add up to the 6 seconds for which Arrow's own strategy tries
_LOST_IN_A_REBUILD = {"smart_defaults", "tls_ca_dir_path", "tls_verify_certificates"}
_GCS_RETRY_SECONDS = 30  # by default a request that fails is tried again for 15 minutes


class Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True)
class Remote:
    """A file or folder in object storage, with the methods of Path that we use.

    Its text leaves out the credentials and options of the URL, since that text is shown and stored.
    """

    scheme: str
    key: PurePosixPath  # begins with the bucket
    access: str = field(repr=False, compare=False)  # the bucket's URL, for pyarrow
    listed: Stat | str | None = field(default=None, compare=False)  # what a listing said: a file's Stat, or "folder"
    odd_key: str | None = None  # as listed, if it has a part that is empty, `.` or `..`: pyarrow would not reach it

    def __str__(self) -> str:
        return f"{self.scheme}://{self.odd_key or self.key}"

    def __truediv__(self, name: str) -> "Remote":
        return self._at(self.key / name)

    @property
    def filesystem(self) -> Any:
        return _filesystem(self.access, os.getpid())  # a client does not survive a fork

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parts(self) -> tuple[str, ...]:
        return (f"{self.scheme}:", *self.key.parts)

    @property
    def parent(self) -> "Remote":
        return self._at(self.key.parent) if len(self.key.parts) > 1 else self

    def with_name(self, name: str) -> "Remote":
        return self.parent / name

    def as_uri(self) -> str:
        return f"{self.scheme}://{quote(self.odd_key or str(self.key))}"

    def exists(self) -> bool:
        return self._status() is not None

    def is_file(self) -> bool:
        return isinstance(self._status(), Stat)

    def is_dir(self) -> bool:
        return self._status() == "folder"

    def stat(self) -> Stat:
        if not isinstance(found := self._status(), Stat):
            raise FileNotFoundError(2, "No such object", str(self))
        return found

    def iterdir(self, *, recursive: bool = False) -> Iterator["Remote"]:
        """Yield the children of this folder, or everything below it. A recursive listing may lack the folders."""
        if recursive or self.scheme != "gs":
            yield from self._listing(recursive=recursive)
            return
        # Arrow's flat listing of GCS shows only the folders that have a marker object, and most have none.
        depth, seen = len(self.key.parts) + 1, set()
        for found in self._listing(recursive=True):
            key = PurePosixPath(*found.key.parts[:depth])
            child = found if key == found.key else Remote(self.scheme, key, self.access, "folder")
            if (child, child.is_dir()) not in seen:
                seen.add((child, child.is_dir()))
                yield child

    def files(self) -> Iterator["Remote"]:
        """Yield the files directly in this folder. On GCS that is far quicker than to list its children."""
        return (found for found in self._listing(recursive=False) if found.is_file())

    def open(self, mode: str = "rb", buffering: int = -1) -> Any:
        if self.odd_key:
            raise OSError("a key with //, /./ or /../ cannot be opened; copy the object to a plain key")
        if mode != "rb":
            return self.filesystem.open_output_stream(str(self.key), compression=None)
        raw = _ReadAhead(self.filesystem.open_input_file(str(self.key)))
        return io.BufferedReader(raw) if buffering else raw

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(str(self.key)) as file:
            return bytes(file.read())

    def unlink(self) -> None:
        self.filesystem.delete_file(str(self.key))

    def _listing(self, *, recursive: bool) -> Iterator["Remote"]:
        from pyarrow.fs import FileSelector

        for info in self.filesystem.get_file_info(FileSelector(str(self.key), True, recursive)):
            odd_key = info.path if info.is_file and _ODD_PART.search(info.path) else None
            yield Remote(self.scheme, PurePosixPath(info.path), self.access, _status_of(info), odd_key)

    def _at(self, key: PurePosixPath) -> "Remote":
        return Remote(self.scheme, key, self.access)

    def _status(self) -> Stat | str | None:
        """Return a file's Stat, "folder" for a folder, or None if there is nothing here."""
        if self.key.parts[0] == "/":  # a local path was joined on
            return None
        return self.listed or _status_of(self.filesystem.get_file_info(str(self.key)))


Place: TypeAlias = Path | Remote


def children(folder: Place) -> list[Place]:
    found: list[Place] = [*folder.iterdir()]
    return sorted(found, key=lambda child: child.name)


def remote_of(name: str) -> Remote | None:
    """Return the place that a URL names, or None if `name` is a local path."""
    if not (scheme := re.match(r"\w\w+://", name)):
        return None
    if not (match := _URL.fullmatch(name)):
        # The rest of it may hold a password.
        raise Error("only URLs like s3://bucket/path and gs://bucket/path are supported", f"{scheme[0]}...")
    written, credentials, bucket, path, query = match.groups("")
    options = dict(parse_qsl(query))
    options = (_s3_defaults(options) if written == "s3" else {"retry_limit_seconds": str(_GCS_RETRY_SECONDS)}) | options
    access = f"{written}://{credentials}{bucket}?{urlencode(options)}".rstrip("?")
    return Remote("s3" if written == "s3" else "gs", PurePosixPath(bucket + path), access)


def _s3_defaults(given: dict[str, str]) -> dict[str, str]:
    """Return the endpoint and the region that the environment sets, if the bucket is not one of Amazon's.

    AWS_REGION says where this machine is. A bucket of Amazon's can be elsewhere, so pyarrow is left to ask for its
    region.
    """
    endpoint = given.get("endpoint_override") or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    found = {"endpoint_override": endpoint, "region": _own_region()} if endpoint else {}
    return {option: value for option, value in found.items() if value}


def _own_region() -> str | None:
    return _variable("AWS_REGION", "AWS_DEFAULT_REGION")


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


class Locator:
    """Turns stored URIs into places. URIs have no options or credentials, so it borrows those of `reached`."""

    def __init__(self, reached: Iterable[Place | bytes]) -> None:
        self._buckets = {place.parts[:2]: place for place in reached if isinstance(place, Remote)}

    def place_of(self, uri: str) -> Place | None:
        """Return the place that a stored URI names, or None for a message that was in memory."""
        scheme, _, rest = uri.partition("://")
        if not rest:
            return None
        key = os.fsdecode(unquote_to_bytes(rest))
        if scheme == "file":
            return Path(key)
        bucket = key.partition("/")[0]
        url = f"{scheme}://{bucket}"
        of_scheme = (place for place in self._buckets.values() if place.scheme == scheme)
        if like := self._buckets.get((f"{scheme}:", bucket)) or next(of_scheme, None):
            address, mark, options = like.access.partition("?")
            url = f"{address.removesuffix(like.key.parts[0])}{bucket}{mark}{options}"
        root = remote_of(url)
        return root and Remote(root.scheme, PurePosixPath(key), root.access)


@cache
def _filesystem(access: str, process: int) -> Any:
    try:
        filesystem = _connect(access)
    except (ValueError, NotImplementedError) as error:
        raise OSError(str(error).replace(access, "the URL")) from None
    if filesystem.type_name != "s3" or _LOST_IN_A_REBUILD & url_options(access).keys():
        return filesystem
    from pyarrow.fs import AwsDefaultS3RetryStrategy

    # A URL cannot set the timeout, and by default a server that takes 3 seconds to answer is given up on.
    # Python cannot name the retry strategy that a URL gets, and a client that names none makes only 3 attempts.
    rebuild, (options,) = filesystem.__reduce__()
    retries = AwsDefaultS3RetryStrategy(_S3_RETRIES)
    return rebuild(options | {"request_timeout": PATIENCE_SECONDS, "retry_strategy": retries})


def url_options(access: str) -> dict[str, str]:
    """Return the options in the query of a bucket's URL."""
    return dict(parse_qsl(access.partition("?")[2]))


def _connect(access: str) -> Any:
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri(access)[0]
    except OSError:  # as in China, in GovCloud, or in a network that reaches only its own region
        address, options, region = access.partition("?")[0], url_options(access), _own_region()
        if not (address.startswith("s3:") and region) or "region" in options:
            raise
        return FileSystem.from_uri(f"{address}?{urlencode(options | {'region': region})}")[0]


def _status_of(info: Any) -> Stat | str | None:
    if info.is_file:
        return Stat(info.size, info.mtime_ns or 0)
    return "folder" if info.type.name == "Directory" else None


class _ReadAhead(io.RawIOBase):
    """A remote file that fetches ever more at a time while the reads are sequential, since each fetch is a request."""

    def __init__(self, file: Any) -> None:
        self._file, self._size = file, file.size()
        self._block, self._block_start, self._at = memoryview(b""), 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: int(self._size)}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        within = self._at - self._block_start
        if not 0 <= within < len(self._block):
            ahead = min(2 * within, _MOST_FETCH) if within == len(self._block) else 0
            self._block = memoryview(self._file.read_at(max(ahead, _LEAST_FETCH), self._at))
            self._block_start, within = self._at, 0
        part = self._block[within : within + len(buffer)]
        memoryview(buffer).cast("B")[: len(part)] = part
        self._at += len(part)
        return len(part)
