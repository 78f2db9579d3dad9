"""Counts the bytes that each instruction reads and writes."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.hlo.module import Module, for_distinct
from tfstats_arrow.formats.hlo.opcodes import ELEMENTWISE, RUNS_INSTRUCTIONS, TRANSCENDENTAL
from tfstats_arrow.formats.hlo.products import CUBLAS, CUDNN, custom_calls
from tfstats_arrow.formats.rows.groups import climb

_FREE = ("parameter", "constant", "bitcast", "get-tuple-element", "after-all", "add-dependency", "domain")
_ONE_TO_ONE = (*ELEMENTWISE, *TRANSCENDENTAL, "bitcast", "copy", "reshape", "reverse", "transpose")
_WHOLE = frozenset([-1])  # in place of the gathers and slices that take from an array, if all of it is used


class Traffic(NamedTuple):
    """The bytes of each instruction, without those of the loops and calls that it runs."""

    accessed: Vector  # a fusion counts only the part of each array that it touches
    reported: Vector  # a fusion counts as in JAX's `cost_analysis()` on a CPU


def own_bytes(module: Module) -> Traffic:
    reported = _unfused_bytes(module)
    accessed = reported.copy()
    if len(rows := module.with_opcode("fusion")):
        inside = module.callees.nth(rows, 0)
        reads, writes = _fused_reads(module), module.whole_size.copy()
        reported[rows] = _boundary_bytes(module, reads, writes)[inside]

        reads = np.minimum(reads, np.round(module.size * _used_shares(module, inside)))
        scatters, targets = _scatters_in_place(module)
        reads[targets] = writes[scatters] = module.size[module.operands.nth(scatters, 2)]
        accessed[rows] = _boundary_bytes(module, reads, writes)[inside]
    return Traffic(accessed, reported)


def _unfused_bytes(module: Module) -> Vector:
    operands, size = module.operands, module.size
    read = operands.total(size)  # an operand that is a tuple is only its pointers, but a result is its arrays
    accessed: Vector = module.whole_size + read
    accessed[module.has_opcode(*_FREE, *RUNS_INSTRUCTIONS)] = 0

    rows = module.with_opcode("tuple")
    accessed[rows] = size[rows]
    rows = module.with_opcode("slice")
    accessed[rows] = 2 * size[rows]
    rows = module.with_opcode("dynamic-slice", "gather")
    accessed[rows] = 2 * size[rows] + _size_of_operand(module, rows, 1)
    rows = module.with_opcode("dynamic-update-slice")
    accessed[rows] = 2 * size[operands.nth(rows, 1)] + _size_of_operand(module, rows, 2)
    rows = module.with_opcode("scatter")  # its operands are some arrays, the indices, and an update for each array
    indices = size[operands.nth(rows, operands.counts[rows] // 2)]
    accessed[rows] = 3 * (read[rows] - module.whole_size[rows] - indices) + indices
    rows = module.with_opcode("triangular-solve", "cholesky")  # they use half of the matrix
    accessed[rows] -= size[operands.nth(rows, 0)] / 2
    rows = module.with_opcode("cholesky")
    accessed[rows] -= size[rows] / 2
    if len(rows := module.with_opcode("outfeed")):
        accessed[rows] = operands.total(module.whole_size)[rows]
    if len(rows := np.append(custom_calls(module, CUBLAS), custom_calls(module, CUDNN))):
        accessed[rows] = read[rows] + module.measure(lambda shape: shape.first.size)[rows]
    accessed[_free_transposes(module)] = 0
    return accessed


def _size_of_operand(module: Module, rows: Vector, place: int) -> Vector:
    """Return the bytes of each row's operand at `place`, or 0 if it has none: the slice of a scalar has no index."""
    sizes, has_it = np.zeros(len(rows)), module.operands.counts[rows] > place
    sizes[has_it] = module.size[module.operands.nth(rows[has_it], place)]
    return sizes


def _free_transposes(module: Module) -> Vector:
    """Return the rows of the transposes that leave every element where it is in memory."""
    rows, axes = module.with_opcode("transpose"), module.rows.entries("dimensions")
    if not len(rows):
        return rows
    source = module.operands.nth(rows, 0)

    def moves_nothing(row: int) -> float:
        before, after = module.shape_at(module.operands.of(row)[0]), module.shape_at(row)
        came_from = dict(enumerate(axes[""][axes.offsets[row] : axes.offsets[row + 1]].tolist()))
        return bool(before.order) and tuple(came_from.get(axis) for axis in after.order) == before.order

    permutation = np.bincount(axes.parent, axes[""] * 0.1 ** axes.position(), len(module))[rows]
    keys = module.shape[rows], module.shape[source], permutation
    found: Vector = rows[for_distinct(moves_nothing, rows, *keys) == 1]
    return found


def _boundary_bytes(module: Module, reads: Vector, writes: Vector) -> Vector:
    """Return, for each computation, the bytes that enter and leave it if it is fused."""
    operands, written = module.operands, writes.copy()
    rows = module.with_opcode("dynamic-update-slice")  # an update in place writes only the update
    written[rows] = module.size[operands.nth(rows, 1)]
    rows = module.with_opcode("tuple")
    written[rows] = operands.total(written)[rows]
    crossing: Vector = np.bincount(module.computation, reads, len(module.computations)) + written[module.root]
    return crossing


def _fused_reads(module: Module) -> Vector:
    """Return the bytes that a fusion reads of each of its parameters and constants, judging by their direct users."""
    operands, size = module.operands, module.size
    user, used, operand_index = operands.owner, operands.target, operands.entries.position()

    # What enters is a parameter, or a member of one that is a tuple.
    source, rows = np.full(len(module), -1), module.with_opcode("get-tuple-element")
    source[rows] = operands.nth(rows, 0)
    is_tuple = module.measure(lambda shape: shape.is_tuple) == 1
    enters = module.has_opcode("parameter")[climb(source, source < 0)] & ~is_tuple
    links = np.flatnonzero(enters[used])
    user, used, operand_index = user[links], used[links], operand_index[links]
    is_sliced = module.has_opcode("slice", "dynamic-slice")[user] & (operand_index == 0)
    is_overwritten = module.has_opcode("dynamic-update-slice")[user] & (operand_index == 0)
    is_read_anew = module.has_opcode("broadcast", "reshape")[user]
    separate = np.select([is_sliced, is_read_anew], [size[user], size[used]])
    read: Vector = np.bincount(used, separate, len(module)).astype(float)
    shares_a_read = np.zeros(len(module), bool)
    shares_a_read[used[~(is_sliced | is_overwritten | is_read_anew)]] = True
    read += np.where(shares_a_read | (module.has_opcode("constant") & (module.elements > 1)), size, 0)
    return read


def _used_shares(module: Module, fused: Vector) -> Vector:
    """Return the share of each instruction's elements that is needed, which is 1 outside the computations `fused`.

    What a gather or a slice takes passes back through the instructions that make one element from one. It counts once
    for each array that it reaches, by however many paths.
    """
    operands, elements = module.operands, module.elements
    takes = module.has_opcode("gather", "slice", "dynamic-slice")
    computations = np.intersect1d(fused, module.computation[takes])
    links = np.flatnonzero(np.isin(module.computation, computations)[operands.owner])[::-1]  # users come first
    user, used = operands.owner[links], operands.target[links]
    is_taken = takes[user] & (operands.entries.position()[links] == 0) & (elements[user] < elements[used])
    is_passed = module.has_opcode(*_ONE_TO_ONE)[user] & (elements[user] == elements[used])

    takers: defaultdict[int, set[int]] = defaultdict(set)
    columns = (column.tolist() for column in (user, used, is_taken, is_passed))
    for row, operand, taken, passed in zip(*columns, strict=True):
        inherited = takers.get(row, _WHOLE) if passed else _WHOLE
        takers[operand].update([row] if taken else _WHOLE if inherited >= _WHOLE else inherited)

    shares, taken_share = np.ones(len(module)), np.ones(len(module))
    taken_share[user[is_taken]] = elements[user[is_taken]] / elements[used[is_taken]]
    for row in np.intersect1d(used, module.with_opcode("parameter", "constant", "get-tuple-element")).tolist():
        if not takers[row] >= _WHOLE:
            shares[row] = min(taken_share[sorted(takers[row])].sum(), 1)
    return shares


def _scatters_in_place(module: Module) -> tuple[Vector, Vector]:
    """Return the scatters that are roots and update part of a parameter with no other use, and those parameters."""
    operands, size = module.operands, module.size
    rows = np.intersect1d(module.with_opcode("scatter"), module.root)
    rows = rows[operands.counts[rows] == 3]
    targets, updates = operands.nth(rows, 0), operands.nth(rows, 2)
    uses = np.bincount(operands.target, minlength=len(module))
    found = module.has_opcode("parameter")[targets] & (uses[targets] == 1) & (size[updates] < size[targets])
    return rows[found], targets[found]
