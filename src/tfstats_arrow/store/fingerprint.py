"""Hashes a file's content, to tell whether it was read before, has grown, or was cut short."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import xxhash

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.tfrecord import payload_length
from tfstats_arrow.decode.files.window import UnreadableError, Window, open_window
from tfstats_arrow.formats import FORMAT_OF_KIND, KINDS
from tfstats_arrow.formats.reading.detect import HEAD_BYTES, detect_source
from tfstats_arrow.formats.reading.sources import Source

TELLING_BYTES = 100  # a shorter event file may have only a header, which jobs that start in the same second share
_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 16
_MARKS = [int(16 * 1.25**power) for power in range(160)]  # the lengths of the prefixes that are hashed
_DIGITS = 4  # kept of each prefix's hash; a few will do, as a changed byte also changes every later hash


@dataclass(frozen=True)
class Fingerprint:
    """The hashes of a file's unzipped content, followed by that of its shards."""

    size: int
    digest: str
    marks: str = ""  # short hashes of ever longer prefixes, which tell roughly where two contents diverge
    is_sampled: bool = False  # formats 1 and 2 hashed only the first and the last 64 KiB of one file, as stored
    sample: str = field(default="", compare=False)  # the digest that formats 1 and 2 would have given it

    @property
    def opening(self) -> str | None:
        """Return a key shared by all contents with the same first 100 bytes, or None if it is not known."""
        digits = _DIGITS * bisect_right(_MARKS, TELLING_BYTES)
        return self.marks[:digits] if len(self.marks) >= digits else None

    def parts_from(self, other: "Fingerprint") -> float:
        """Return the length of the shortest prefix in which the two contents are known to differ, or infinity."""
        for index, at in enumerate(range(0, min(len(self.marks), len(other.marks)), _DIGITS)):
            if self.marks[at : at + _DIGITS] != other.marks[at : at + _DIGITS]:
                return _MARKS[index]
        is_comparable = (self.size, self.is_sampled) == (other.size, other.is_sampled)
        return self.size if is_comparable and self.digest != other.digest else math.inf

    def is_same_as(self, other: "Fingerprint") -> bool:
        """Return True if both are of the same content, as far as the less exact of them can tell."""
        if self.is_sampled == other.is_sampled:
            return self == other
        return self.digest == other.sample if self.is_sampled else other.digest == self.sample

    def looks_like_start_of(self, other: "Fingerprint") -> bool:
        """Return True if this content may be a prefix of the other. Its last fifth may not have been compared."""
        return self.size <= other.size and self.parts_from(other) == math.inf


@dataclass
class HashedFile:
    """A file with its kind and its fingerprint."""

    source: Source
    kind: str | None = None
    fingerprint: Fingerprint | None = None  # None if it cannot be opened; covers only the head of an unknown kind
    failure: str | None = None  # why it cannot be opened
    digests: dict[int, str] = field(default_factory=dict)  # of some of its prefixes, by their length
    has_damaged_start: bool = False  # True for an event file whose first record header is damaged
    is_gzipped: bool = False
    gzip_failure: str | None = None  # why its gzip stream ended early

    @property
    def grows(self) -> bool:
        return self.kind in KINDS and KINDS[self.kind].grows

    @property
    def can_be_divided(self) -> bool:
        return self.grows and not self.is_gzipped

    @property
    def size(self) -> int:
        """Return how many bytes were hashed."""
        return self.fingerprint.size if self.fingerprint else 0

    @property
    def is_recording(self) -> bool:
        return is_recording(self.kind)

    def begins_with(self, other: Fingerprint) -> bool:
        """Return True if the other content is this file's, or a prefix of it. This may read the file again."""
        if not self.fingerprint or other.parts_from(self.fingerprint) < math.inf:
            return False
        with suppress(UnreadableError):
            if other.is_sampled:
                return other.digest in _sampled_digests(self.source.content, other.size)
            if other.size < self.fingerprint.size and other.size not in self.digests:
                with open_window(self.source.content) as window:
                    self.digests[other.size] = _hashed(_chunks(window, other.size), ())[0].digest
        return other == self.fingerprint or self.digests.get(other.size) == other.digest

    def equals(self, other: Fingerprint) -> bool:
        if not (other.is_sampled and self.fingerprint):
            return other == self.fingerprint
        return other.size in (self.source.size, self.fingerprint.size) and self.begins_with(other)


def is_recording(kind: str | None) -> bool:
    """Return True for the kinds that record times, so that no two runs write the same bytes."""
    return kind in FORMAT_OF_KIND and FORMAT_OF_KIND[kind].records_times


def step_in_name(kind: str | None, path: str) -> int | None:
    """Return the step that a checkpoint takes from its name. The same weights at another step are another source."""
    step_in = FORMAT_OF_KIND[kind].step_in_path if kind in FORMAT_OF_KIND else None
    return step_in(path) if step_in else None


def file_name(uri: str) -> str:
    """Return the name of a file, as it would be unzipped."""
    return uri.rpartition("/")[2].removesuffix(".gz")


def hash_file(source: Source, kind: str | None = None, lengths: Collection[int] = ()) -> HashedFile:
    """Detect a file's kind and hash its content. The prefixes of these `lengths` are hashed in the same pass."""
    try:
        with open_window(source.content) as window:
            head, detected = detect_source(window, source, kind)
            file = HashedFile(source, detected.kind.name if detected else None, is_gzipped=window.gzipped)
            file.has_damaged_start = file.grows and payload_length(head.data) is None
            chunks = _with_shards(window, source.shards) if detected else _chunks(window, HEAD_BYTES)
            fingerprint, file.digests = _hashed(chunks, lengths)
            file.fingerprint = replace(fingerprint, sample=_stored_sample(window, window.stored_size()))
            file.gzip_failure = window.failure
    except UnreadableError as error:
        return HashedFile(source, failure=str(error))
    return file


def has_changed(file: HashedFile) -> bool:
    """Return True if the file no longer has the content that was hashed. Growth of an event file does not count."""
    source, known = file.source, file.fingerprint
    if not known or source.stamp == source.restated().stamp:
        return False
    if not file.grows:
        return True
    with suppress(UnreadableError), open_window(source.content) as window:
        head = _hashed(_chunks(window, HEAD_BYTES), ())[0]
        return window.stored_size() < source.size or head.parts_from(known) < math.inf
    return True


def _hashed(chunks: Iterable[memoryview], lengths: Collection[int]) -> tuple[Fingerprint, dict[int, str]]:
    """Return the fingerprint of the chunks, and the digests of their prefixes of these lengths."""
    hasher, size = xxhash.xxh3_64(), 0
    stops = iter(sorted({*_MARKS, *lengths}) if lengths else _MARKS)
    stop, digests = next(stops), {}
    for chunk in chunks:
        while stop <= size + len(chunk):
            hasher.update(chunk[: stop - size])
            digests[stop] = hasher.hexdigest()
            chunk, size, stop = chunk[stop - size :], stop, next(stops)
        hasher.update(chunk)
        size += len(chunk)
    marks = "".join(digests[length][:_DIGITS] for length in _MARKS[: bisect_right(_MARKS, size)])
    return Fingerprint(size, hasher.hexdigest(), marks), {each: digests[each] for each in lengths if each in digests}


def _chunks(window: Window, limit: float = math.inf) -> Iterator[memoryview]:
    while chunk := window.peek(int(min(_CHUNK_BYTES, limit - window.offset))):
        yield chunk
        window.advance(len(chunk))


def _with_shards(window: Window, shards: Iterable[Source]) -> Iterator[memoryview]:
    yield from _chunks(window)
    for shard in shards:
        assert not isinstance(shard.content, bytes)
        # A window would unzip raw values that happen to begin like a gzip. The reader reports an unreadable shard.
        with suppress(OSError), shard.content.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield memoryview(chunk)


def _stored_sample(window: Window, size: int) -> str:
    head = window.stored_bytes(0, min(size, _SAMPLE_BYTES))
    tail = window.stored_bytes(size - _SAMPLE_BYTES, _SAMPLE_BYTES) if size > _SAMPLE_BYTES else head
    return xxhash.xxh3_64_hexdigest(tail + head)


def _sampled_digests(content: Place | bytes, size: int) -> Iterator[str]:
    """Yield the digest that formats 1 and 2 gave to the first `size` bytes: as stored, and then after unzipping."""
    sample = min(size, _SAMPLE_BYTES)
    with open_window(content) as window:
        yield _stored_sample(window, size)
        if window.gzipped:
            head = bytes(window.peek(sample))
            window.skip_to(size - sample)
            yield xxhash.xxh3_64_hexdigest(bytes(window.peek(sample)) + head)
