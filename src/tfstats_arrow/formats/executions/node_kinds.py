"""The values of `nodes.kind`, and the names of the events that are no work of the model's."""

from enum import IntEnum

import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.rows.arrays import Vocabulary

DROPPED_EVENT = "Trace Buffers Dropped"  # how a TPU's profile marks a stretch that it lost
PLUMBING_NAMES = ("_SOURCE", "_SINK")
PLUMBING_OPS = ("_Send", "_Recv", "_HostSend", "_HostRecv")


class NodeKind(IntEnum):
    OP = 1
    LAUNCH = 2
    KERNEL = 3
    COPY = 4
    TRANSFER = 5
    RUNTIME = 6


def kind_column(kinds: Vector) -> pa.Array:
    return Vocabulary(kind.name.lower() for kind in NodeKind).column(kinds)
