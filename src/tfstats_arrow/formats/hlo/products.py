"""Counts the FLOPs of matrix products, convolutions and attention, whether XLA compiles them or calls a kernel."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.hlo.configs import config_keys, config_of, setting
from tfstats_arrow.formats.hlo.module import Module, for_distinct
from tfstats_arrow.formats.hlo.opcodes import DOTS
from tfstats_arrow.formats.hlo.shapes import Shape

_MOST_TERMS = 1 << 20  # for an axis whose input, filter and output are all longer, the count is left unknown
_LONGEST = 1 << 30  # the product of two such numbers cannot overflow
CUBLAS = re.compile(r"__cublas\$(gemm|lt\$matmul).*")
CUDNN = re.compile(r"__cudnn\$conv(Forward|ForwardGraph|BiasActivationForward|BackwardInput|BackwardFilter)")
GROUPED = re.compile(r"__cublas\$lt\$groupedMatmul")
BLOCK_SCALED = re.compile(r"__op\$block_scaled_dot|__cudnn\$blockScaledDot")
ATTENTION = re.compile(r"__cudnn\$fmha.*")
PALLAS = re.compile(r"tpu_custom_call|mosaic_gpu.*")
# On a TPU this is JSON. On a GPU it is JSON inside a string of MLIR's, which writes a quote as \22.
_ESTIMATED_FLOPS = re.compile(rb'cost_estimate[^}]{0,400}?flops(?:\\22|\\?"): ?"?(\d{1,19})')
ANY_MATMUL = re.compile(r".*(matmul|gemm|fmha|scaled_?dot).*", re.IGNORECASE)
ANY_CONVOLUTION = re.compile(r".*\$conv.*")


def custom_calls(module: Module, target: re.Pattern[str]) -> Vector:
    """Return the rows of the custom calls whose target matches the pattern."""
    rows = module.with_opcode("custom-call")
    matches = np.array([bool(target.fullmatch(word)) for word in module.words("custom_call_target")])
    found: Vector = rows[matches[module.rows["custom_call_target"][rows]]]
    return found


def count_products(module: Module, flops: Vector) -> None:
    """Fill in `flops` for the products and convolutions, with NaN where the dimensions make no sense."""

    def fill(rows: Vector, count: Callable[[Module, int], float], *fields: str) -> None:
        def attempt(row: int) -> float:
            try:
                return count(module, row)
            except (IndexError, ValueError, TypeError, OverflowError):
                return math.nan

        if len(rows := rows[module.operands.counts[rows] >= 2]):
            shapes = (module.shape[of] for of in (rows, module.operands.nth(rows, 0), module.operands.nth(rows, 1)))
            keys = (module.rows[field][rows] for field in fields)
            flops[rows] = for_distinct(attempt, rows, *shapes, *keys, *config_keys(module, rows))

    fill(module.with_opcode(*DOTS), _dot, "dot_dimension_numbers")
    fill(np.append(module.with_opcode("ragged-dot"), custom_calls(module, GROUPED)), _ragged_dot)
    fill(custom_calls(module, CUBLAS), _cublas)
    fill(custom_calls(module, BLOCK_SCALED), _over_last_axis)
    rows = custom_calls(module, ATTENTION)
    flops[rows] = [attention_flops(module, row)[0] for row in rows.tolist()]
    rows = custom_calls(module, PALLAS)
    flops[rows] = for_distinct(lambda row: _estimated(module, row), rows, *config_keys(module, rows))
    described = ("window", "convolution_dimension_numbers", "feature_group_count", "batch_group_count")
    convolutions = np.append(module.with_opcode("convolution"), custom_calls(module, CUDNN))
    fill(convolutions, _convolution, "custom_call_target", *described)


def _dot(module: Module, row: int) -> float:
    numbers = module.parsed("dot_dimension_numbers", "DotDimensionNumbers", row)
    return _contraction(module, row, numbers.lhs_contracting_dimensions)


def _ragged_dot(module: Module, row: int) -> float:
    """Return 2 for each element of the left side and each column of the result, however the groups divide them.

    The ranks show that the last axis holds all the columns only if there is at most one batch axis.
    """
    left, right, result = (module.shape_at(each).first for each in (*module.operands.of(row)[:2], row))
    if len(left.dims) > 3 or len(right.dims) + len(result.dims) - len(left.dims) not in (3, 4):
        return math.nan
    return 2 * left.elements * _length(result, len(result.dims) - 1)


def _cublas(module: Module, row: int) -> float:
    path = ("dot_dimension_numbers", "lhs_contracting_dimensions")
    return _contraction(module, row, setting(module, row, "gemm_backend_config", *path) or setting(module, row, *path))


def _over_last_axis(module: Module, row: int) -> float:
    return _contraction(module, row, [len(module.shape_at(module.operands.of(row)[0]).dims) - 1])


def attention_flops(module: Module, row: int) -> tuple[float, float]:
    """Return the FLOPs of a call of cuDNN's attention, and the part of them that computes the scores a second time."""
    config = setting(module, row, "cudnn_fmha_backend_config") or setting(module, row)
    try:
        batch, heads, queries, keys = map(float, config["intermediate_tensor_shape"]["dimensions"])
        query, _, value = (module.shape_at(operand) for operand in module.operands.of(row)[:3])
        query_size, value_size = (_length(shape, len(shape.dims) - 1) for shape in (query, value))
        window = float(config.get("sliding_window_length") or 0)
    except (KeyError, IndexError, ValueError, TypeError, OverflowError):
        return math.nan, math.nan
    if 0 < window < min(queries, keys):
        pairs = queries * window - window**2 / 2
    else:
        pairs = queries * keys / (2 if window or "CAUSAL" in str(config.get("mask_type")) else 1)
    scores, mixing = (2 * batch * heads * pairs * size for size in (query_size, value_size))
    if "Backward" in module.text_at("custom_call_target", row):
        return 3 * scores + 2 * mixing, scores
    return scores + mixing, 0


def _estimated(module: Module, row: int) -> float:
    """Return the FLOPs that the author of a Pallas kernel gave in its cost estimate, or NaN."""
    found = _ESTIMATED_FLOPS.search(config_of(module, row))
    return float(found[1]) if found else math.nan


def operand_bits(module: Module, products: Vector) -> Vector:
    """Return the width of the numbers that each of these rows multiplies, which decides the hardware's peak."""
    bits, kernels = module.measure(lambda shape: shape.first.bits), set(custom_calls(module, PALLAS).tolist())

    def widest(row: int) -> float:
        operands = module.operands.of(row)
        if row in kernels:  # these take indices and scalars first
            operands = sorted(operands, key=lambda operand: -module.size[operand])[:1]
        return float(max(bits[operands[:2]], default=math.nan))

    return np.array([widest(row) for row in products.tolist()])


def _contraction(module: Module, row: int, axes: Any) -> float:
    left = module.shape_at(module.operands.of(row)[0])
    return 2 * module.shape_at(row).first.elements * math.prod(float(_length(left, int(axis))) for axis in axes)


def _convolution(module: Module, row: int) -> float:
    image, kernel = (module.shape_at(operand) for operand in module.operands.of(row)[:2])
    output = module.shape_at(row).first
    # A gradient's call of cuDNN is described as the forward convolution, of which it computes an input.
    target = module.text_at("custom_call_target", row)
    if target.endswith("BackwardInput"):
        image, output = output, image
    elif target.endswith("BackwardFilter"):
        kernel, output = output, kernel

    axes = module.parsed("convolution_dimension_numbers", "ConvolutionDimensionNumbers", row)
    batch = _length(image, axes.input_batch_dimension) // max(int(module.rows["batch_group_count"][row]), 1)
    features = _length(image, axes.input_feature_dimension) // max(int(module.rows["feature_group_count"][row]), 1)
    flops = 2.0 * batch * features * _length(output, axes.output_feature_dimension)
    for place, window in enumerate(module.parsed("window", "Window", row).dimensions):
        flops *= _useful_pairs(
            window,
            inputs=_length(image, axes.input_spatial_dimensions[place]),
            taps=_length(kernel, axes.kernel_spatial_dimensions[place]),
            outputs=_length(output, axes.output_spatial_dimensions[place]),
        )
    return flops


def _length(shape: Shape, axis: int) -> int:
    if axis < 0 or shape.dims[axis] < 0:
        raise ValueError("no such length")
    return shape.dims[axis]


def _useful_pairs(window: Any, *, inputs: int, taps: int, outputs: int) -> float:
    """Count the pairs of an output and a tap, along one axis, that meet an input and not padding or a dilation's hole.

    Those solve `output * stride + tap * dilation - padding = input * spacing`.
    """
    spacing, padding = max(window.base_dilation, 1), window.padding_low
    # Outputs and taps play the same part, so go through the fewer, and count the others that fit each.
    (few, few_step), (many, step) = sorted([(taps, max(window.window_dilation, 1)), (outputs, max(window.stride, 1))])
    if few > _MOST_TERMS or max(many, inputs, few_step, step, spacing, abs(padding)) > _LONGEST:
        return math.nan
    offset = np.arange(few) * few_step - padding
    low = np.maximum(-(offset // step), 0)
    high = np.minimum(((inputs - 1) * spacing - offset) // step, many - 1)
    # Of those in that range, one in each period lands on an input, if any does.
    common = math.gcd(step, spacing)
    period = spacing // common
    first = (-offset // common) % period * pow(step // common, -1, period) % period
    counts = (high - first) // period - (low - 1 - first) // period
    return float(np.maximum(counts, 0)[offset % common == 0].sum())
