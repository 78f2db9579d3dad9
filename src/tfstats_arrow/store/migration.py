"""Converts the ledgers of older format versions. The next commit stores the result; no Parquet file has to change."""

from typing import Any

Stored = dict[str, Any]
_FIRST_FORMATS = ("events", "traces", "graphs", "xspace", "checkpoints")
_UNCHANGED = ("first_slot", "last_slot", "folder", "readable", "cursor", "problems", "revisions")


def migrated(ledger: Stored, format_version: int) -> Stored:
    if format_version < 2:
        ledger = {uri: _entry_of_format_1(entry) for uri, entry in ledger.items()}
    if format_version < 3:
        ledger = _ledger_of_format_2(ledger)
    return ledger


def _entry_of_format_1(stored: Stored) -> Stored:
    """Convert to format 2. Format 1 could resume only event files, had a bare digest, and recorded no revisions."""
    entry = stored | {"revisions": dict.fromkeys(_FIRST_FORMATS, 1), "cut_to": None, "first_uri": None, "dropped": None}
    if cursor := stored["cursor"]:
        state = {"trace_tags": cursor["trace_tags"], "graphs": cursor["graphs"]}
        entry["cursor"] = {
            "kind": "events",
            "source_id": cursor["source_id"],
            "offset": cursor["offset"],
            "state": state,
        }
    if digest := stored["fingerprint"]:
        entry["fingerprint"] = {"size": cursor["offset"] if cursor else stored["size"], "digest": digest, "opening": ""}
    return entry


def _ledger_of_format_2(stored: Stored) -> Stored:
    """Convert to format 3. Format 2 had one entry for each path, whether or not the file was a source."""
    entries, seen = [], {}
    for uri, old in stored.items():
        source = old["source"] or old["dropped"]
        seen[uri] = {
            "stamp": [old["size"], old["mtime_ns"]],
            # A source is left unsettled, so that the next export hashes all its bytes while its file still exists.
            "is_settled": old["state"] == "done" and not source,
            "source_id": source and source["source_id"],
            "kind": old["kind"],
            "revisions": {} if source else old["revisions"],
        }
        if source:
            entries.append(_entry_of_format_2(old, source))
    return {"entries": entries, "seen": seen}


def _entry_of_format_2(old: Stored, source: Stored) -> Stored:
    kinds = {row["kind"] for row in old["problems"]}
    entry = {name: old[name] for name in _UNCHANGED} | {
        "source": source,
        "earlier_uris": [old["first_uri"]] if old["first_uri"] else [],
        "is_irreplaceable": "restarted" in kinds or ("cut" in kinds and not old["cut_to"]),
        "is_dropped": not old["source"],
    }
    if (known := old["fingerprint"]) and known["digest"]:
        # Format 2 hashed the stored bytes, so its marks describe the content only of a file that was not gzipped.
        is_plain = old["cursor"] or (old["dropped"] and not source["path"].endswith(".gz"))
        marks = (known["opening"] or "") if is_plain else ""
        entry["fingerprint"] = {"size": known["size"], "digest": known["digest"], "marks": marks, "is_sampled": True}
    if old["state"] == "partial" and old["source"]:
        where = {"source_id": source["source_id"], "path": source["path"], "offset_bytes": None, "length_bytes": None}
        cause = "an export stopped before the end of this file; export it again"
        entry["problems"] = [*old["problems"], where | {"severity": "damage", "kind": "unfinished", "message": cause}]
    return entry
