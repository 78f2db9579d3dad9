"""Counts each instruction's operations, and adds the costs of computations to the instructions that run them."""

import math
import re
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.hlo.module import Module, for_distinct
from tfstats_arrow.formats.hlo.opcodes import (
    APPLIES,
    CONTROL_FLOW,
    DOTS,
    ELEMENTWISE,
    RANDOM,
    RUNS_INSTRUCTIONS,
    RUNS_ONCE,
    TRANSCENDENTAL,
    WITHOUT_ARITHMETIC,
)
from tfstats_arrow.formats.hlo.products import (
    ANY_CONVOLUTION,
    ANY_MATMUL,
    PALLAS,
    count_products,
    custom_calls,
    operand_bits,
)
from tfstats_arrow.formats.hlo.recomputation import recomputed_flops
from tfstats_arrow.formats.hlo.traffic import own_bytes

_MARKERS = re.compile(r"Sharding|SPMD\w+Shape|AllocateBuffer|MoveTo(Host|Device)|ConcatBitcast|xla\.sdy\..*")
# The custom calls that have no count, but are known to be no part of a model's products.
_NO_PRODUCTS = re.compile(
    r".*(top_?k|sort|callback|threefry|lapack|solver|triangularSolve|\$norm|Reorder|AsyncCollective).*"
    r"|(__)?xla\.gpu\.\w+|Assume\w+|X64\w+|PadToStatic|SliceToDynamic",
    re.IGNORECASE,
)
FAMILIES = (None, "elementwise", "matmul", "convolution")
_ELEMENTWISE, _MATMUL, _CONVOLUTION = 1, 2, 3


def own_operations(module: Module) -> tuple[Vector, Vector]:
    """Return the FLOPs and the transcendental functions of each instruction, without the computations that it calls."""
    operands, elements = module.operands, module.elements
    is_transcendental = module.has_opcode(*TRANSCENDENTAL, *RANDOM)
    only_calls = module.has_opcode(*WITHOUT_ARITHMETIC, *RUNS_ONCE, *CONTROL_FLOW, *APPLIES)
    flops = np.where(module.has_opcode(*ELEMENTWISE), elements, np.nan)
    flops[module.with_opcode("fma")] *= 2
    flops[is_transcendental | only_calls] = flops[custom_calls(module, _MARKERS)] = 0
    count_products(module, flops)

    all_elements = module.measure(lambda shape: sum(array.elements for array in shape.arrays))
    rows = module.with_opcode("all-reduce", "all-reduce-start")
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

    transcendentals = np.where(is_transcendental, all_elements, 0)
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
    keys = module.rows["window"][rows], module.shape[rows]
    first[rows] = for_distinct(lambda row: _window_reductions(module, row), rows, *keys)
    rows = module.with_opcode("scan")
    first[rows] = [_scanned_length(module, row) for row in rows.tolist()]
    rows = module.with_opcode("select-and-scatter")
    second[rows] = elements[operands.nth(rows, 1)]
    first[rows] = (_window_elements(module, rows) - 1) * second[rows]

    owner = module.callees.owner
    return np.where(module.callees.entries.position() == 0, first[owner], second[owner])


def _window_elements(module: Module, rows: Vector) -> Vector:
    def count(row: int) -> float:
        return math.prod(float(axis.size) for axis in module.parsed("window", "Window", row).dimensions)

    return for_distinct(count, rows, module.rows["window"][rows])


def _window_reductions(module: Module, row: int) -> float:
    """Return how often a reduce-window applies its function."""
    shape, axes = module.shape_at(row), module.parsed("window", "Window", row).dimensions
    used = [(place, axis) for place, axis in enumerate(axes) if axis.size != 1 or axis.padding_low or axis.padding_high]
    if len(used) == 1 and len(axes) == len(shape.dims):
        # If every window covers a whole axis, XLA takes it for a reduction and a broadcast, and counts it in this way.
        ((place, axis),) = used
        length = shape.dims[place]
        if length > 1 and (axis.size, axis.padding_low, axis.padding_high) == (2 * length - 1, length - 1, length - 1):
            return shape.elements // length + length - 1
    return (math.prod(float(axis.size) for axis in axes) - 1) * shape.first.elements


def _scanned_length(module: Module, row: int) -> float:
    """Return the length of the axis that a scan goes along, or NaN if it names none."""
    axes = module.rows.entries("dimensions")
    named = axes[""][axes.offsets[row] : axes.offsets[row + 1]].tolist()
    dims = module.shape_at(int(module.operands.nth(np.array([row]), 0)[0])).dims
    return dims[named[0]] if named and 0 <= named[0] < len(dims) and dims[named[0]] >= 0 else math.nan


def _product_families(module: Module, flops: Vector) -> Vector:
    """Return the index in FAMILIES of each instruction that is itself a product or a convolution, and else 0."""
    family, kernels = np.zeros(len(module), np.int64), custom_calls(module, PALLAS)
    family[module.with_opcode(*DOTS, "ragged-dot")] = family[custom_calls(module, ANY_MATMUL)] = _MATMUL
    family[kernels[flops[kernels] > 0]] = _MATMUL
    family[module.with_opcode("convolution")] = family[custom_calls(module, ANY_CONVOLUTION)] = _CONVOLUTION
    return family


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
        traffic, runs = own_bytes(module), np.where(module.has_opcode(*RUNS_INSTRUCTIONS)[owner], times, 0)
        self.bytes = Cost(*self._add_up(traffic.accessed, runs), self._single_trip(traffic.reported, runs))
        self.executions = self._executions(times)
        family = _product_families(module, flops)
        products = np.where(family != 0, flops, 0 * flops)  # what is unknown may be a product
        harmless = custom_calls(module, _NO_PRODUCTS)
        products[harmless[family[harmless] == 0]] = 0
        self.product_flops = self._add_up(products, times)[0]
        self.recomputed_flops = self._add_up(recomputed_flops(module, products), times)[0]
        self.family, self.operand_bits = self._with_fusions(family, products)

    def _cost(self, own: Vector, times: Vector) -> Cost:
        each, total = self._add_up(own, times)
        if not self._is_loop.any() and not np.isnan(total):
            return Cost(each, total, total)
        return Cost(each, total, self._single_trip(own, times))

    def _single_trip(self, own: Vector, times: Vector) -> float:
        return self._add_up(np.nan_to_num(own), np.where(self._is_loop, 1, times))[1]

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

    def _with_fusions(self, family: Vector, products: Vector) -> tuple[Vector, Vector]:
        """Return each instruction's index in FAMILIES, and its operands' bits. A fusion has those of its products."""
        module, rows = self._module, np.flatnonzero(family)
        computes = (self.flops.each > 0) | (self.transcendentals.each > 0)
        family = np.where((family == 0) & computes & ~module.has_opcode(*RUNS_INSTRUCTIONS), _ELEMENTWISE, family)
        bits, is_fusion = np.full(len(module), np.nan), module.has_opcode("fusion")
        rows = rows[np.argsort(products[rows])]  # so that the largest product's bits are written last
        bits[rows] = operand_bits(module, rows)
        while len(rows):
            caller = module.caller[module.computation[rows]]
            is_fused = (caller >= 0) & is_fusion[caller]
            np.maximum.at(family, caller[is_fused], family[rows[is_fused]])
            bits[caller[is_fused]], rows = bits[rows[is_fused]], caller[is_fused]
        return family, bits

    @property
    def is_product(self) -> Vector:
        return self.family >= _MATMUL
