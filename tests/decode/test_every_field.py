"""Walks the descriptors, and finds each field's value in a column."""

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field

import tfstats_arrow as tfs
from tfstats_arrow.decode.pool import is_repeated
from tfstats_arrow.formats import TABLES

NUMBER, WORD = 7654321, "needle"


def leaves(message, path=()):
    for field in message.fields:
        if field.message_type:
            yield from leaves(field.message_type, (*path, field))
        else:
            yield (*path, field)


def holding(path, value):
    """The fields of a message that has `value` at `path`, and only what it takes to get there."""
    field, *rest = path
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = {"key": 1, "value": "x", rest[0].name: value}
        return {field.name: {entry["key"]: entry["value"]}}
    inner = holding(rest, value) if rest else value
    content = {field.name: [inner] if is_repeated(field) else inner}
    if field.name.endswith("_rel_nanos"):  # a row says that it has nanoseconds by its start
        content["all_start_nanos"] = 1
    return content


def cells(path, value):
    message = tfs.messages.RunMetadata(**{"step_stats": {"dev_stats": [{}]}, **holding(path, value)})
    db = tfs.read(message)
    tables = {name: getattr(db, name).to_pylist() for name in TABLES if name not in ("sources", "problems")}
    return {(name, column): cell for name, rows in tables.items() for row in rows for column, cell in row.items()}


PATHS = [
    path
    for field in tfs.messages.RunMetadata.DESCRIPTOR.fields
    if field.name in ("step_stats", "cost_graph", "session_metadata")
    for path in leaves(field.message_type, (field,))
]


def test_the_walk_reaches_the_whole_tree():
    assert len(PATHS) == 72  # counted in the .proto files: 46 under StepStats, 24 under CostGraphDef, and 2


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS, ids=lambda path: ".".join(field.name for field in path))
def test_a_field_lands_in_a_column(path):
    field = path[-1]
    if field.type == Field.TYPE_BOOL:
        unset, value, landed = False, True, None if field.name == "unknown_rank" else True
    elif field.type == Field.TYPE_ENUM:
        unset, value, landed = 0, tfs.messages.DT_BFLOAT16, "bfloat16"
    elif field.type == Field.TYPE_STRING:
        unset, value, landed = "", WORD, WORD
    else:
        in_micros = field.name.endswith("_micros") or field.name in ("compute_cost", "compute_time", "memory_time")
        unset, value, landed = 0, NUMBER, NUMBER * 1000 if in_micros else NUMBER
    before = cells(path, unset)
    changed = [cell for key, cell in cells(path, value).items() if cell != before[key]]
    assert landed in changed or [landed] in changed
