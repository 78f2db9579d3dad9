"""Adds a checkpoint of any format to the tables. It is listed at once, and its statistics wait until they are used."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa

from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.output import Origin, Output
from tfstats_arrow.formats.tensors.blocks import with_tensor_name
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault, FaultError, Tensor
from tfstats_arrow.formats.tensors.dtypes import dtype_name
from tfstats_arrow.formats.tensors.held import HeldValues
from tfstats_arrow.formats.tensors.open_checkpoint import OpenCheckpoint
from tfstats_arrow.formats.tensors.stats import statistics
from tfstats_arrow.schema.checkpoints import CHECKPOINTS, TENSOR_SLICES, TENSOR_STATS, TENSORS

Row = dict[str, Any]
_MOST_THREADS = 4  # more would mostly wait for the GIL


def add_checkpoint(out: Output, held: HeldValues, opened: OpenCheckpoint, step: int | None, origin: Origin) -> None:
    checkpoint = opened.checkpoint
    tensors = [checkpoint.tensors[name] for name in sorted(checkpoint.tensors)]
    of_tensors = [with_tensor_name(tensor, tensor.fault) for tensor in tensors if tensor.fault]
    _report(out, origin, checkpoint, checkpoint.faults + of_tensors)
    shared: Row = {"checkpoint_id": out.new_id("checkpoint_id"), "run": origin.run, "step": step}
    held.checkpoints[shared["checkpoint_id"]] = opened
    rows = [
        shared | _tensor_row(tensor, out.new_id("tensor_id")) | opened.meanings[tensor.name]._asdict()
        for tensor in tensors
    ]
    slices = [
        row
        | {"start": part.start, "shape": part.shape, "path": part.file.path}
        | {"offset_bytes": part.offset, "size_bytes": part.size}
        for tensor, row in zip(tensors, rows, strict=True)
        for part in tensor.slices
        if tensor.has_shape
    ]
    out.add_records(CHECKPOINTS, [shared | _checkpoint_row(checkpoint, origin)])
    out.add_records(TENSORS, rows)
    out.add_records(TENSOR_SLICES, slices)
    out.defer([TENSOR_STATS], partial(_scan, out, checkpoint, rows, origin))


def _scan(out: Output, checkpoint: Checkpoint, rows: Sequence[Row], origin: Origin) -> None:
    """Read the values of every tensor, and add the rows of `tensor_stats`."""
    tensors = [checkpoint.tensors[row["name"]] for row in rows]
    if checkpoint.can_use_threads:
        with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
            found = list(pool.map(_scanned_apart, tensors))
    with RangeReader() as reader:
        if not checkpoint.can_use_threads:
            found = [_scanned(tensor, reader) for tensor in tensors]
        faults = [each for each in found if isinstance(each, Fault)]
        if checkpoint.verify and (fault := checkpoint.verify(reader)):
            faults.append(fault)
    _report(out, origin, checkpoint, faults)
    out.add_records(
        TENSOR_STATS, [row if isinstance(own, Fault) else row | own for row, own in zip(rows, found, strict=True)]
    )


def _scanned(tensor: Tensor, reader: RangeReader) -> Row | Fault:
    try:
        return {} if tensor.fault else statistics(tensor, reader)
    except FaultError as error:
        return error.fault


def _scanned_apart(tensor: Tensor) -> Row | Fault:
    with RangeReader() as reader:
        return _scanned(tensor, reader)


def _report(out: Output, origin: Origin, checkpoint: Checkpoint, faults: Sequence[Fault]) -> None:
    """Report each fault under the path of its own shard, since that is the file that its offset counts in."""
    for fault in faults[:1] if checkpoint.is_leftover else faults:
        is_damage = fault.is_damage and not checkpoint.is_leftover
        problem = Problem(fault.kind, fault.cause, fault.offset, severity="damage" if is_damage else "note")
        out.report(origin._replace(path=fault.path), problem)


def _checkpoint_row(checkpoint: Checkpoint, origin: Origin) -> Row:
    row = {
        "source_id": origin.source_id,
        "path": checkpoint.path,
        "format": checkpoint.format,
        "num_shards": checkpoint.num_shards,
        "num_tensors": len(checkpoint.tensors),
        "is_complete": not checkpoint.faults,
        "size_bytes": checkpoint.size,
    }
    if (versions := checkpoint.versions) is not None:
        row["producer"], row["min_consumer"] = versions.producer, versions.min_consumer
        row["bad_consumers"] = list(versions.bad_consumers)
    return row


def _tensor_row(tensor: Tensor, tensor_id: int) -> Row:
    return {
        "tensor_id": tensor_id,
        "name": tensor.name,
        "dtype": dtype_name(tensor.dtype),
        "shape": tensor.shape if tensor.has_shape else None,
        "num_elements": tensor.count if tensor.has_shape else None,
        "size_bytes": tensor.size if tensor.has_shape else None,
        "num_slices": len(tensor.slices),
        "sharding": tensor.sharding,
    }
