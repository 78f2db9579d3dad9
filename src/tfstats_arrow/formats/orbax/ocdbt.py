"""Finds where each value of an OCDBT database lies: a tree of keys, which points into a few large files.

tensorstore decodes the tree and verifies its checksums. We hand it the bytes, so that a bucket is reached with the same
credentials as for any other file. The values are not read through it, as it holds each one whole, twice over.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import tensorstore

from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.span import Span
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.orbax.files import MANIFEST

_MAX_NODE_BYTES = 1 << 27  # Orbax allows 100 MB


def values_in(file_at: Callable[[str], File], reader: RangeReader) -> dict[str, Span]:
    """Return the span of each key's value. `file_at` gives the file at a path in the database's folder."""
    manifest = file_at(MANIFEST)
    root = _decoded(MANIFEST, None, Span(manifest, 0, _MAX_NODE_BYTES), reader)["versions"][-1]["root"]
    found, seen = {}, set()
    pending = [(b"", root["location"])] if "location" in root else []
    while pending:
        prefix, location = pending.pop()
        if location in seen:
            raise MalformedError("its tree of keys has a loop")
        seen.add(location)
        base, node = location.split(":")[1], _span(location, file_at)
        for entry in _decoded(f"{unquote(base)}node", f"btreenode:{base}:node", node, reader)["entries"]:
            key = (prefix + entry["key"]).decode(errors="backslashreplace")
            if "location" in entry:
                pending.append((prefix + entry["subtree_common_prefix"], entry["location"]))
            elif "inline_value" in entry:
                found[key] = Span(File(node.file.path, entry["inline_value"]), 0, len(entry["inline_value"]))
            else:
                found[key] = _span(entry["indirect_value"], file_at)
    return found


def _span(location: str, file_at: Callable[[str], File]) -> Span:
    _, base, path, offset, size = location.split(":")
    return Span(file_at(unquote(base + path)), int(offset), int(size))


def _decoded(key: str, location: str | None, span: Span, reader: RangeReader) -> Any:
    """Return a node of the tree, which is put at `key` to be found at `location`. Without one, it is the manifest."""
    try:
        data = reader.read(span.file, span.start, min(span.size, _MAX_NODE_BYTES))
        store = tensorstore.KvStore.open("memory://").result()
        store.write(key, data).result()
        return tensorstore.ocdbt.dump(store, location and f"{location}:0:{len(data)}").result()
    except (MalformedError, ValueError) as error:
        cause = error.cause if isinstance(error, MalformedError) else "it is cut off, or fails its checksum"
        raise MalformedError(f"{span.file.path}, which lists its arrays, cannot be read: {cause}") from None
