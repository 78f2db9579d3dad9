"""Parses the shapes that a profile spells out in text."""

import re

import numpy as np
import pyarrow as pa

from tfstats_arrow import messages
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.arrays import Maybe, spread
from tfstats_arrow.formats.rows.output import Output, Values
from tfstats_arrow.formats.tensors.dtypes import dtype_name
from tfstats_arrow.formats.xspace.events import Events, NodeIds
from tfstats_arrow.formats.xspace.ids import distinct_words
from tfstats_arrow.formats.xspace.tables import INPUTS
from tfstats_arrow.schema.table import BOOL, INTS, NAME

_DIMS = re.compile(r"\[((?:\d{1,18}|\?)(?:,(?:\d{1,18}|\?)){0,31})?\]", re.ASCII)
_INPUT = re.compile(r"(\w+?)(_ref)?(\[.*\])")
# One string can serve every event, so a small file could ask for any number of rows.
_INPUTS_ALWAYS_ALLOWED, _INPUTS_PER_EVENT = 1 << 20, 16
_TOO_MANY = Problem("too_large", "the ops list too many inputs; their shapes are in `node_stats` only")


def _shape(text: str) -> list[int] | None:
    if not (match := _DIMS.fullmatch(text)):
        return None
    sizes = match[1].split(",") if match[1] else []
    return [-1 if size == "?" else int(size) for size in sizes]


def _dtype(spelled: str) -> str:
    """Turn a C++ type's name, such as `float` or `half`, into the name in TensorFlow's Python."""
    value = messages.DataType.DESCRIPTOR.values_by_name.get(f"DT_{spelled.upper()}")
    return (value and dtype_name(value.number)) or spelled


def output_columns(events: Events, rows: Vector) -> dict[str, Values]:
    """Return the type and shape columns of `outputs`, from the stats of the allocations `rows`."""
    shapes, place = distinct_words(events.stats.words, events.texts("shape", rows))
    dtypes, dtype = np.unique(events.stats.integers("data_type", rows).values, return_inverse=True)
    return {
        "dtype": spread([dtype_name(number) for number in dtypes.tolist()], dtype, NAME),
        "is_ref": Maybe(np.zeros(len(rows), bool), dtypes[dtype] != 0),
        "shape": pa.array([_shape(text) for text in shapes], INTS).take(place),
    }


def add_inputs(events: Events, among: Vector, node_ids: NodeIds, out: Output) -> None:
    """Add `inputs` from each op's stat `shape`: `(float[8,4];;int32[])`, with a gap for a resource or a variant."""
    rows = np.flatnonzero(among)
    text = events.texts("shape", rows)
    rows = rows[text != 0]
    written, place = distinct_words(events.stats.words, text[text != 0])
    listed = [
        [(slot, match) for slot, part in enumerate(inputs[1:-1].split(";")) if (match := _INPUT.fullmatch(part))]
        for inputs in written
    ]
    lengths = np.array([len(inputs) for inputs in listed], np.int64)
    counts = lengths[place]
    if counts.sum() > _INPUTS_ALWAYS_ALLOWED + _INPUTS_PER_EVENT * len(events):
        events.complain(_TOO_MANY)
    elif counts.any():
        slots, matches = zip(*(entry for inputs in listed for entry in inputs), strict=True)
        # For each input of each op, its place among those of the distinct strings.
        entry = np.repeat(np.cumsum(lengths)[place] - np.cumsum(counts), counts) + np.arange(counts.sum())
        out.add(
            INPUTS,
            node_id=np.repeat(node_ids(rows), counts),
            slot=np.array(slots)[entry],
            dtype=spread([_dtype(match[1]) for match in matches], entry, NAME),
            is_ref=spread([bool(match[2]) for match in matches], entry, BOOL),
            shape=pa.array([_shape(match[3]) for match in matches], INTS).take(entry),
        )
