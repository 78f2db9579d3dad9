"""Looks up the values of a graph's constants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Ids
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import Error, MalformedError
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.tensors.values import Array, to_numpy


@dataclass(frozen=True)
class Constants:
    """The tensor attrs of some nodes, still serialised."""

    origin: Origin
    graph_node_ids: Ids
    names: pa.Array
    attrs: pa.DictionaryArray


def constant(held: Sequence[Constants], node: str | int, run: str | None, max_bytes: int) -> Array | None:
    """Return the tensor of the node with this name or graph_node_id, or None if there is none."""
    found: dict[bytes, tuple[str, int]] = {}
    for part in (part for part in held if run in (None, part.origin.run)):
        if isinstance(node, str):
            rows = np.flatnonzero(part.names.indices.to_numpy() == part.names.dictionary.index(node).as_py())
        else:
            rows = np.flatnonzero(part.graph_node_ids == node)
        for row in rows:
            found.setdefault(part.attrs[row].as_py(), (part.origin.path, int(part.graph_node_ids[row])))
    if len(found) > 1:
        ids = ", ".join(str(graph_node_id) for _, graph_node_id in list(found.values())[:10])
        raise Error(f"several different constants are named {node!r}; pass a graph_node_id instead: {ids}")
    for raw, (path, _) in found.items():
        try:
            return to_numpy(parse("AttrValue", raw).tensor, max_bytes=max_bytes)
        except MalformedError as error:
            raise Error(f"the constant {node!r}: {error.cause}", path) from None
    return None
