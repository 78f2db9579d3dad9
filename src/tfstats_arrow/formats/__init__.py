"""The formats that tfstats reads. None imports another: nested content is handed on by its kind."""

import re

from tfstats_arrow.errors import Error
from tfstats_arrow.formats import (
    checkpoints,
    events,
    graphs,
    hlo,
    keras,
    orbax,
    safetensors,
    summaries,
    trace_json,
    traces,
    xspace,
)
from tfstats_arrow.formats.format import Kind
from tfstats_arrow.schema.inputs import PROBLEMS, SOURCES

FORMATS = (
    events.FORMAT,
    traces.FORMAT,
    xspace.FORMAT,
    trace_json.FORMAT,
    graphs.FORMAT,
    hlo.FORMAT,
    checkpoints.FORMAT,
    keras.FORMAT,
    orbax.FORMAT,
    safetensors.FORMAT,
    summaries.FORMAT,
)

KINDS = {kind.name: kind for each in FORMATS for kind in each.kinds}
FORMAT_OF_KIND = {name: each for each in FORMATS for name in (*(kind.name for kind in each.kinds), *each.payloads)}
TABLES = {table.name: table for table in (SOURCES, PROBLEMS, *(table for each in FORMATS for table in each.tables))}


def kind_named(name: str) -> Kind:
    """Look a kind up by its own name or its message's."""

    def bare(text: str) -> str:
        return re.sub("[-_]", "", text).lower()

    for kind in KINDS.values():
        if bare(name) in (bare(kind.name), bare(kind.message or kind.name)):
            return kind
    raise Error(f"cannot read a {name}; the kinds are {', '.join(KINDS)}")
