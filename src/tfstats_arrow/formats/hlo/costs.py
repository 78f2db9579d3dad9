"""Counts each instruction's operations and bytes, and adds those of computations to the instructions that run them."""

import math
import re
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.hlo.module import Module, for_distinct
from tfstats_arrow.formats.hlo.products import ANY_CONVOLUTION, ANY_MATMUL, CUBLAS, CUDNN, count_products, custom_calls
from tfstats_arrow.formats.rows.groups import climb

_FREE = ("parameter", "constant", "bitcast", "get-tuple-element", "after-all", "add-dependency", "domain")
RUNS_INSTRUCTIONS = ("while", "conditional", "call", "async-start")  # their bytes are those of what they run
_ELEMENTWISE_OPCODES = """
    abs add and ceil clamp compare complex convert count-leading-zeros divide floor imag is-finite maximum minimum mulhi
    multiply negate not or popcnt real reduce-precision remainder round-nearest-afz round-nearest-even select shift-left
    shift-right-arithmetic shift-right-logical sign stochastic-convert subtract xor bitcast-convert"""
_TRANSCENDENTAL = """
    acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exponential exponential-minus-one log log-plus-one logistic
    power rsqrt sine sinh sqrt tan tanh"""
_WITHOUT_ARITHMETIC = """
    add-dependency after-all all-gather all-gather-done all-gather-start all-reduce-done all-to-all async-done
    async-update bitcast broadcast collective-broadcast collective-permute collective-permute-done
    collective-permute-start concatenate constant copy copy-done copy-start domain dynamic-reshape dynamic-slice
    dynamic-update-slice gather get-dimension-size get-tuple-element infeed iota opt-barrier outfeed pad parameter
    partition-id ragged-all-to-all recv recv-done replica-id reshape reverse rng rng-bit-generator
    rng-get-and-update-state send send-done set-dimension-size slice transpose tuple"""
_MARKERS = re.compile(r"Sharding|SPMD\w+Shape|AllocateBuffer|MoveTo(Host|Device)|ConcatBitcast|xla\.sdy\..*")
RUNS_ONCE = ("fusion", "call", "async-start")
CONTROL_FLOW = ("while", "conditional")
_APPLIES = ("map", "reduce", "reduce-window", "scatter", "select-and-scatter")
FAMILIES = (None, "elementwise", "matmul", "convolution")
_ELEMENTWISE, _MATMUL, _CONVOLUTION = 1, 2, 3


def own_bytes(module: Module) -> Vector:
    """Return the bytes that each instruction reads and writes, without those of the loops and calls that it runs."""
    operands, size = module.operands, module.size
    read = operands.total(size)
    accessed: Vector = size + read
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
    rows = module.with_opcode("all-reduce", "all-reduce-start", "custom-call", "infeed", "reduce")
    accessed[rows] = read[rows] + module.whole_size[rows]
    if len(rows := np.append(custom_calls(module, CUBLAS), custom_calls(module, CUDNN))):
        accessed[rows] = read[rows] + module.measure(lambda shape: shape.first.size)[rows]
    accessed[_free_transposes(module)] = 0
    if len(rows := module.with_opcode("fusion")):
        accessed[rows] = _fused_bytes(module)[module.callees.nth(rows, 0)]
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


def _fused_bytes(module: Module) -> Vector:
    """Return, for each computation, the bytes that enter and leave it if it is fused."""
    operands, size = module.operands, module.size
    user, used, operand_index = operands.owner, operands.target, operands.entries.position()

    # An update in place writes only the update.
    written = module.whole_size.copy()
    rows = module.with_opcode("dynamic-update-slice")
    written[rows] = size[operands.nth(rows, 1)]
    rows = module.with_opcode("tuple")
    written[rows] = operands.total(written)[rows]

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
    read = np.bincount(used, np.select([is_sliced, is_read_anew], [size[user], size[used]]), len(module)).astype(float)
    shares_a_read = np.zeros(len(module), bool)
    shares_a_read[used[~(is_sliced | is_overwritten | is_read_anew)]] = True
    read += np.where(shares_a_read | (module.has_opcode("constant") & (module.elements > 1)), size, 0)

    fused_bytes: Vector = np.bincount(module.computation, read, len(module.computations)) + written[module.root]
    return fused_bytes


def own_operations(module: Module) -> tuple[Vector, Vector]:
    """Return the FLOPs and the transcendental functions of each instruction, without the computations that it calls."""
    operands, elements = module.operands, module.elements
    is_transcendental = module.has_opcode(*_TRANSCENDENTAL.split())
    only_calls = module.has_opcode(*_WITHOUT_ARITHMETIC.split(), *RUNS_ONCE, *CONTROL_FLOW, *_APPLIES)
    flops = np.where(module.has_opcode(*_ELEMENTWISE_OPCODES.split()), elements, np.nan)
    flops[is_transcendental | only_calls] = flops[custom_calls(module, _MARKERS)] = 0
    count_products(module, flops)

    all_elements = module.measure(lambda shape: sum(array.elements for array in shape.arrays))
    rows = module.with_opcode("all-reduce", "all-reduce-start", "reduce-scatter")
    flops[rows] = all_elements[rows]
    rows = module.with_opcode("sort")
    flops[rows] = elements[rows] * np.ceil(np.log2(np.maximum(elements[rows], 1)))
    if len(rows := module.with_opcode("fft")):
        lengths = module.rows.entries("fft_length")
        passes = np.ones(len(module))
        np.multiply.at(passes, lengths.parent, np.floor(np.log2(np.maximum(lengths[""], 1))))
        flops[rows] = 8 * passes[rows] * elements[operands.nth(rows, 0)]
    if len(rows := module.with_opcode("triangular-solve", "cholesky")):
        side = module.measure(lambda shape: shape.dims[-1] if shape.dims else math.nan)[operands.nth(rows, 0)]
        cube = side * elements[rows]
        flops[rows] = np.where(module.has_opcode("cholesky")[rows], cube // 3, 2 * cube)

    transcendentals = np.where(is_transcendental | module.has_opcode("rng", "rng-bit-generator"), all_elements, 0)
    transcendentals[np.isnan(flops)] = np.nan
    return flops, transcendentals


def call_counts(module: Module, trips: Vector) -> Vector:
    """Return how often one execution runs the computation of each link in `module.callees`. A branch counts once."""
    operands, elements = module.operands, module.elements
    first, second = np.zeros(len(module)), np.zeros(len(module))  # a sort's or a collective's function adds nothing
    first[module.has_opcode(*RUNS_ONCE, "conditional")] = second[module.has_opcode("conditional")] = 1

    rows = module.with_opcode("while")
    first[rows], second[rows] = trips[rows], trips[rows] + 1
    rows = module.with_opcode("map")
    first[rows] = elements[rows]
    rows = module.with_opcode("reduce")
    first[rows] = np.maximum(elements[operands.nth(rows, 0)] - elements[rows], 0)
    rows = module.with_opcode("scatter")
    first[rows] = elements[operands.nth(rows, np.maximum(operands.counts[rows] - 1, 0))]
    rows = module.with_opcode("reduce-window")
    first[rows] = (_window_elements(module, rows) - 1) * elements[rows]
    rows = module.with_opcode("select-and-scatter")
    second[rows] = elements[operands.nth(rows, 1)]
    first[rows] = (_window_elements(module, rows) - 1) * second[rows]

    owner = module.callees.owner
    return np.where(module.callees.entries.position() == 0, first[owner], second[owner])


def _window_elements(module: Module, rows: Vector) -> Vector:
    def count(row: int) -> float:
        return math.prod(float(axis.size) for axis in module.parsed("window", "Window", row).dimensions)

    return for_distinct(count, rows, module.rows["window"][rows])


class Cost(NamedTuple):
    """One measure of a program's cost, such as its FLOPs. NaN stands for unknown."""

    each: Vector  # of one execution of each instruction
    total: float  # of one run of the program
    single_trip: float  # as XLA adds it up: with each loop once, and nothing for what is unknown


class Costs:
    def __init__(self, module: Module, trips: Vector) -> None:
        self._module = module
        owner = module.callees.owner
        self._is_branch = module.has_opcode("conditional")[owner]
        self._is_loop = module.has_opcode("while")[owner]
        level = np.zeros(len(module), np.int8)
        for depth, rows in enumerate(module.levels):
            level[rows] = depth
        self._links = [np.flatnonzero(level[owner] == depth) for depth in range(len(module.levels))]

        times = call_counts(module, trips)
        flops, transcendentals = own_operations(module)
        self.flops, self.transcendentals = self._cost(flops, times), self._cost(transcendentals, times)
        self.bytes = self._cost(own_bytes(module), np.where(module.has_opcode(*RUNS_INSTRUCTIONS)[owner], times, 0))
        self.executions = self._executions(times)
        self.family = self._families()

    def _cost(self, own: Vector, times: Vector) -> Cost:
        each, total = self._add_up(own, times)
        if not self._is_loop.any() and not np.isnan(total):
            return Cost(each, total, total)
        return Cost(each, total, self._add_up(np.nan_to_num(own), np.where(self._is_loop, 1, times))[1])

    def _add_up(self, own: Vector, times: Vector) -> tuple[Vector, float]:
        module, callees = self._module, self._module.callees
        each, of_computation = own.copy(), np.zeros(len(module.computations))
        for rows, links in zip(module.levels[::-1], self._links[::-1], strict=True):
            inner, is_branch = of_computation[callees.target[links]], self._is_branch[links]
            # A cost of zero, or one that is never run, adds zero even if the other factor is unknown (NaN).
            inner = np.where((inner == 0) | (times[links] == 0), 0, inner * times[links])
            np.add.at(each, callees.owner[links[~is_branch]], inner[~is_branch])
            np.maximum.at(each, callees.owner[links[is_branch]], inner[is_branch])
            np.add.at(of_computation, module.computation[rows], each[rows])
        return each, float(of_computation[module.entry])

    def _executions(self, times: Vector) -> Vector:
        module, callees = self._module, self._module.callees
        runs, times = np.zeros(len(module.computations)), np.where(self._is_branch, np.nan, times)
        runs[module.entry] = 1
        for links in self._links:
            np.add.at(runs, callees.target[links], runs[module.computation[callees.owner[links]]] * times[links])
        executions: Vector = runs[module.computation]
        return executions

    def _families(self) -> Vector:
        """Return each instruction's index in FAMILIES."""
        module = self._module
        family = np.where((self.flops.each > 0) | (self.transcendentals.each > 0), _ELEMENTWISE, 0)
        family[module.has_opcode(*RUNS_INSTRUCTIONS)] = 0
        family[module.with_opcode("dot", "ragged-dot", "scaled-dot")] = _MATMUL
        family[custom_calls(module, ANY_MATMUL)] = _MATMUL
        family[module.with_opcode("convolution")] = family[custom_calls(module, ANY_CONVOLUTION)] = _CONVOLUTION
        is_fusion = module.has_opcode("fusion")
        for rows in module.levels[:0:-1]:
            products = rows[family[rows] >= _MATMUL]
            caller = module.caller[module.computation[products]]
            np.maximum.at(family, caller[is_fusion[caller]], family[products[is_fusion[caller]]])
        return family

    @property
    def is_product(self) -> Vector:
        return self.family >= _MATMUL
