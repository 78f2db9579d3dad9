"""Works out what each row of a trace is: its node, its op and its kind."""

from collections.abc import Sequence

import numpy as np

from tfstats_arrow.decode.columns import Indices, Rows, Times, Vector
from tfstats_arrow.formats.executions import labels
from tfstats_arrow.formats.executions.node_kinds import PLUMBING_NAMES, PLUMBING_OPS, NodeKind
from tfstats_arrow.formats.executions.tracks import Role, Track
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary

TRANSFER_NAMES = ("RecvTensor", "RecvBuf")  # the second is a collective's


class TraceRows:
    """The rows of a batch of steps, as parallel columns. Text is held as codes of a vocabulary."""

    def __init__(self, nodes: Rows, tracks: Sequence[Track], step: Indices, start: Times, dur: Times) -> None:
        def by_track(values: Sequence[object] | Vector, dtype: str) -> Vector:
            return np.repeat(np.array(values, dtype), nodes.counts)

        count = len(nodes)
        raw_names = nodes.text("node_name").dictionary.to_pylist()
        self.labels = nodes.text("timeline_label").dictionary.to_pylist()
        self.names, self.ops, self.kernels = Vocabulary(raw_names), Vocabulary(), Vocabulary()
        self.devices = Vocabulary()

        self.step, self.track, self.start, self.dur = step, nodes.parent, start, dur
        self.label = nodes["timeline_label"]
        self.role = by_track([track.role for track in tracks], "i1")
        self.device = by_track(self.devices.encode(track.device for track in tracks), "i4")
        self.kind = by_track([_usual_kind(track) for track in tracks], "i4")
        self.name = nodes["node_name"].copy()
        self.op = self.ops.encode(map(labels.executor_op, self.labels)).take(self.label)
        self.kernel = np.zeros(count, np.int32)
        self.size = Maybe(np.zeros(count, np.int64), np.zeros(count, bool))
        self.is_duplicate = np.zeros(count, bool)

        on_executor = self.role == Role.EXECUTOR
        on_stream = self.role <= Role.ALL_STREAMS
        self._parse(np.flatnonzero(on_stream), raw_names, on_stream=True)
        self._parse(np.flatnonzero(~on_stream & (~on_executor | (self.op == 0))), raw_names, on_stream=False)

        plumbing = self.names.has(self.name, PLUMBING_NAMES) | self.ops.has(self.op, PLUMBING_OPS)
        self.kind[plumbing & ~on_stream] = NodeKind.RUNTIME
        self.kind[(self.role == Role.HOST) & (self.op == 0)] = NodeKind.RUNTIME
        transfers = np.flatnonzero(on_executor & self.names.has(self.name, TRANSFER_NAMES) & (self.op == 0))
        self.kind[transfers] = NodeKind.TRANSFER
        for name in TRANSFER_NAMES:
            self.op[transfers[self.names.has(self.name[transfers], [name])]] = self.ops.code(name)
        outputs = nodes.entries("output")
        sized = transfers[outputs.counts[transfers] > 0]
        sizes = outputs["tensor_description.allocation_description.requested_bytes"]
        self.size.values[sized], self.size.known[sized] = sizes[outputs.offsets[sized]], True

    def _parse(self, rows: Indices, raw_names: list[str], *, on_stream: bool) -> None:
        """Parse each distinct name and label of a tracer's rows once."""
        if not len(rows):
            return
        keys = self.name[rows].astype(np.int64) << 32 | (self.label[rows] if on_stream else 0)
        distinct, inverse = np.unique(keys, return_inverse=True)
        parsed = [
            labels.stream_row(raw_names[key >> 32], self.labels[key & 0xFFFFFFFF])
            if on_stream
            else labels.host_row(raw_names[key >> 32])
            for key in distinct.tolist()
        ]
        self.name[rows] = self.names.encode(row.name for row in parsed)[inverse]
        self.op[rows] = self.ops.encode(row.op for row in parsed)[inverse]
        self.kernel[rows] = self.kernels.encode(row.kernel for row in parsed)[inverse]
        self.size.values[rows] = np.array([row.size or 0 for row in parsed])[inverse]
        self.size.known[rows] = np.array([row.size is not None for row in parsed])[inverse]
        self.kind[rows[np.array([row.is_copy for row in parsed])[inverse]]] = NodeKind.COPY


def _usual_kind(track: Track) -> NodeKind:
    if track.role <= Role.ALL_STREAMS:
        return NodeKind.COPY if track.copies_only else NodeKind.KERNEL
    if track.role == Role.OTHER:
        return NodeKind.RUNTIME
    return NodeKind.LAUNCH if track.type in ("GPU", "XLA_GPU") else NodeKind.OP
