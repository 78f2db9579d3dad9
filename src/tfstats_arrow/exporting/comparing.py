"""Compares a file with one source of a dataset, to tell whether it is that source and how it has changed."""

import math
from contextlib import suppress
from functools import cache, partial
from typing import Literal, NamedTuple

from tfstats_arrow.decode.files.tfrecord import records
from tfstats_arrow.decode.files.window import UnreadableError, open_window
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.events.embedded import logged_records
from tfstats_arrow.store.facts import stored_facts, try_reading
from tfstats_arrow.store.fingerprint import TELLING_BYTES, Fingerprint, HashedFile
from tfstats_arrow.store.ledger import Entry
from tfstats_arrow.store.ownership import ReadRows


class Match(NamedTuple):
    """How a file relates to a source."""

    # same: the file has exactly the source's content
    # grown: it is an event file that begins with that content
    # written_on: it is an event file that has lost some of that content, and has later records from `offset`
    # mended: it has all of that content, and is less damaged
    # impaired: it has nothing more, and is cut, damaged or unreadable
    relation: Literal["same", "grown", "written_on", "mended", "impaired"]
    entry: Entry
    offset: int = 0
    cause: str | None = None  # of damage


class Comparer:
    """Compares a file with a source by hashes or, where either may be damaged, by the source's stored rows."""

    def __init__(self, read: ReadRows, kind: str | None) -> None:
        self._kind = kind
        self._facts = cache(partial(stored_facts, read=read))

    def by_hashes(self, file: HashedFile, entry: Entry) -> Match | None:
        """Return a match if the file has exactly the source's content, or is an event file that begins with it."""
        if not (known := entry.fingerprint):
            return None
        is_same = file.equals(known)
        if not (is_same or (entry.grows and file.begins_with(known))):
            return None
        if known.is_sampled and not entry.is_dropped:  # a sampled hash misses the file's middle and its shards
            if entry.grows and _has_new_gaps(file, entry):
                return None
            if entry.has_tensors and try_reading(file.source, self._kind).facts != self._facts(entry):
                return None
        if is_same and file.gzip_failure and not entry.damage:
            return Match("impaired", entry)
        return Match("same" if is_same else "grown", entry)

    def by_rows(self, file: HashedFile, entry: Entry, *, is_at_its_path: bool) -> Match | None:
        """Return a match if the file is the source, but damage to either of them has changed its hash."""
        if not (file.kind and file.fingerprint):
            cause = file.failure or ("it is of no kind that tfstats reads" if file.source.size else None)
            return Match("impaired", entry, cause=cause) if is_at_its_path else None
        if entry.grows and file.kind == entry.format:
            with suppress(UnreadableError):
                return self._log_by_rows(file, entry, is_at_its_path)
        return self._other_by_rows(file, entry, is_at_its_path)

    def _log_by_rows(self, file: HashedFile, entry: Entry, is_at_its_path: bool) -> Match | None:
        """Match an event file by comparing its records with the source's. Only damage may explain a difference."""
        assert file.fingerprint
        held = self._facts(entry)
        # Formats 1 and 2 hashed a gzipped file as it was stored, which says nothing about its records.
        contents = [known for known in entry.fingerprints if not (known.is_sampled and entry.uri.endswith(".gz"))]
        size = contents[0].size if contents else int(entry.source["size_bytes"])
        parts_at = max((_parting(file, known) for known in contents), default=math.inf)
        if any((row["offset_bytes"] or 0) < parts_at for row in entry.damage):
            parts_at = math.inf
        latest = max(held, default=(0, 0))
        knows_latest = bool(held) and not entry.has_problem("lost")
        found, has_header, damage, later_at = set(), False, None, None
        with open_window(file.source.content) as window:
            for record in logged_records(window):
                if isinstance(record, Problem):
                    damage = damage or record
                elif record.is_header and not record.offset:
                    has_header = True
                    if record.end >= parts_at:
                        return None
                elif record.moment > latest if knows_latest else record.offset >= size:
                    later_at = record.offset
                    break
                elif record.end >= parts_at and not damage:
                    return None
                else:
                    found.add(record.moment)

        is_its_start = any(known.marks and file.fingerprint.looks_like_start_of(known) for known in contents)
        if is_at_its_path:
            is_related = is_its_start or not has_header or bool(found & held) or (not contents and not later_at)
        else:  # at another path, equal steps and times are too little evidence without prefix hashes
            has_marks = any(known.marks for known in contents)
            is_related = has_marks and (bool(found & held) or (is_its_start and file.fingerprint.size >= TELLING_BYTES))
        if not is_related:
            return None
        is_whole = damage is None or damage.kind == "truncated"
        if is_whole and found >= held and file.fingerprint.size >= size and (held or not contents):
            return Match("mended", entry)
        if later_at is not None:
            return Match("written_on", entry, later_at)
        return Match("impaired", entry, cause=None if is_whole or not damage else damage.message)

    def _other_by_rows(self, file: HashedFile, entry: Entry, is_at_its_path: bool) -> Match | None:
        assert file.fingerprint
        known = entry.fingerprint
        if known and known.is_sampled and entry.uri.endswith(".gz") and is_at_its_path and not file.is_gzipped:
            # Formats 1 and 2 hashed it as it was stored, so only its steps can tell that it has been unzipped.
            is_unzipped = any(len(fact) > 1 for fact in self._facts(entry) & try_reading(file.source, self._kind).facts)
            return Match("mended", entry) if is_unzipped else None
        was_cut = bool(known and entry.damage and file.begins_with(known))
        is_cut = bool(known and known.marks and file.size < known.size and file.fingerprint.looks_like_start_of(known))
        if not (is_at_its_path or was_cut or is_cut):
            return None
        now, held = try_reading(file.source, self._kind), self._facts(entry)
        cause = now.damage[0] if now.damage else "it gives no rows"
        if not now.is_readable:
            return Match("impaired", entry, cause=None if is_cut else cause)
        if entry.has_tensors:
            has_all, has_no_more = held <= now.facts, now.facts <= held
        else:
            has_all = has_no_more = held == now.facts and not known and file.source.size == entry.source["size_bytes"]
            has_all, has_no_more = has_all or was_cut, has_no_more or is_cut
        if now.damage and has_no_more and (not entry.damage or not has_all):
            return Match("impaired", entry, cause=cause)
        if has_all and not entry.is_dropped and (entry.damage or (has_no_more and not known)):
            return Match("mended", entry)
        return None


def _parting(file: HashedFile, known: Fingerprint) -> float:
    """Return the length of the shortest prefix in which the file is known to differ from a content, or infinity."""
    assert file.fingerprint
    is_long_enough = file.fingerprint.size >= known.size
    return min(
        file.fingerprint.parts_from(known), known.size if is_long_enough and not file.begins_with(known) else math.inf
    )


def _has_new_gaps(file: HashedFile, entry: Entry) -> bool:
    """Return True if more of an event file's records fail their checksums than did when it was read."""
    with suppress(UnreadableError), open_window(file.source.content) as window:
        gaps = sum(isinstance(found, Problem) and found.kind == "corrupt" for found in records(window))
        return gaps > sum(row["kind"] == "corrupt" for row in entry.problems)
    return True
