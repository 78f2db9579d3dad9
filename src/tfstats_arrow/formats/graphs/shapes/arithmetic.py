"""Rules for the ops that compute: elementwise ones, reductions, products, convolutions and pooling."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tfstats_arrow.formats.graphs.shapes.arrays import shared_shape
from tfstats_arrow.formats.graphs.shapes.facts import (
    NOTHING,
    UNKNOWN,
    Facts,
    NotKnownError,
    Number,
    Numbers,
    broadcast,
    product,
    shaped,
)
from tfstats_arrow.formats.graphs.shapes.node import FedNode, axis_in, by_op

_CHANNELS_FIRST = {"NCHW": True, "NCDHW": True, "CHANNELS_FIRST": True}
_CHANNELS_FIRST |= {"NHWC": False, "NDHWC": False, "CHANNELS_LAST": False}


def _like_first_input(node: FedNode) -> Facts:
    return Facts(node.inputs[0].shape)


def _broadcast(node: FedNode, operands: int = 2) -> Facts:
    shape: Numbers = ()
    for operand in node.inputs[:operands]:
        shape = broadcast(shape, operand.dims())
    return Facts(shape)


def _equality(node: FedNode) -> Facts:
    """Broadcast the operands of Equal or NotEqual.

    Without `incompatible_shape_error`, operands that do not broadcast give a scalar, so all their sizes must be known.
    """
    shape = _broadcast(node).dims()
    all_known = all(UNKNOWN not in operand.dims() for operand in node.inputs)
    return Facts(shape) if all_known or node.attr("incompatible_shape_error", "b", True) else NOTHING


def _on_integers(compute: Callable[[int, int], int], node: FedNode) -> Facts:
    """Broadcast an elementwise op, and compute its values too, since models use it to compute shapes."""
    result = _broadcast(node)
    first, second = node.inputs[0].values, node.inputs[1].values
    if not first or not second or len(result.dims()) > 1:
        return result
    length = max(len(first), len(second))
    pairs = zip(first * (length // len(first)), second * (length // len(second)), strict=True)
    values = [compute(x, y) if isinstance(x, int) and isinstance(y, int) else UNKNOWN for x, y in pairs]
    return shaped(result.dims(), values)


def _reduce(node: FedNode) -> Facts:
    dims = node.inputs[0].dims()
    axes = {axis_in(len(dims), axis) for axis in node.inputs[1].integers()}
    if node.flag("keep_dims"):
        return shaped([1 if axis in axes else size for axis, size in enumerate(dims)])
    return shaped([size for axis, size in enumerate(dims) if axis not in axes])


def _reduce_by_product(node: FedNode) -> Facts:
    result, values = _reduce(node), node.inputs[0].values
    return result if values is None else shaped(result.dims(), [product(values)])


def _matmul(node: FedNode) -> Facts:
    a, b = node.inputs[0].dims(), node.inputs[1].dims()
    rows = a[-1] if node.flag("transpose_a") or node.flag("adj_x") else a[-2]
    columns = b[-2] if node.flag("transpose_b") or node.flag("adj_y") else b[-1]
    return shaped((*broadcast(a[:-2], b[:-2]), rows, columns))


def _einsum(node: FedNode) -> Facts:
    terms, result = node.text("equation").replace(" ", "").split("->")
    size_of: dict[str, Number] = {}
    batch: Numbers = ()
    for term, operand in zip(terms.split(","), node.inputs, strict=True):
        dims = operand.dims()
        before, _, after = term.partition("...")
        batch_ends = len(dims) - len(after)
        batch = broadcast(batch, dims[len(before) : batch_ends])
        for letter, size in zip(before + after, dims[: len(before)] + dims[batch_ends:], strict=True):
            if size_of.get(letter, UNKNOWN) is UNKNOWN:
                size_of[letter] = size
    before, _, after = result.partition("...")
    return shaped([*(size_of[letter] for letter in before), *batch, *(size_of[letter] for letter in after)])


def _has_channels_first(node: FedNode) -> bool:
    return _CHANNELS_FIRST[node.text("data_format", b"NHWC")]


def _slide(node: FedNode, window: Sequence[Number], channels: Number | None) -> Facts:
    """Return the shape from sliding a window over the first input. If `channels` is None, that input's are kept."""
    dims, channels_first = node.inputs[0].dims(), _has_channels_first(node)
    if not window or len(dims) < len(window) + 2:
        raise NotKnownError
    # Axes are counted from the end, since a convolution can have several batch dimensions.
    spatial_axes = range(-len(window), 0) if channels_first else range(-len(window) - 1, -1)
    channel_axis = -len(window) - 1 if channels_first else -1
    strides, dilations, pads = (node.integers(key) for key in ("strides", "dilations", "explicit_paddings"))
    result = list(dims)
    for axis, taps in zip(spatial_axes, window, strict=True):
        reach = (taps - 1) * (dilations[axis] if dilations else 1)
        match node.text("padding"):
            case "SAME":
                places = dims[axis]
            case "VALID":
                places = dims[axis] - reach
            case _:
                places = dims[axis] - reach + pads[2 * axis] + pads[2 * axis + 1]
        result[axis] = 1 + (places - 1) // strides[axis]
    if channels is not None:
        result[channel_axis] = channels
    return shaped(result)


def _convolution(node: FedNode) -> Facts:
    if node.text("filter_format", b"HWIO") != "HWIO":
        raise NotKnownError
    *window, _, filters = node.inputs[1].dims()
    return _slide(node, window, filters)


def _depthwise_convolution(node: FedNode) -> Facts:
    *window, channels, multiplier = node.inputs[1].dims()
    return _slide(node, window, channels * multiplier)


def _pool(node: FedNode) -> Facts:
    sizes = node.integers("ksize")
    channel_size = sizes.pop(1 if _has_channels_first(node) else -1)
    if channel_size != 1:
        raise NotKnownError
    return _slide(node, sizes[1:], None)


def _gradient_of_input(node: FedNode) -> Facts:
    shape = node.inputs[0].as_shape()
    return shaped(shape) if len(shape) > 2 else NOTHING  # it may be given only the height and the width


def _channels(node: FedNode) -> Facts:
    return shaped([node.inputs[0].dims()[1 if _has_channels_first(node) else -1]])


def _batch_norm(node: FedNode) -> list[Facts]:
    """Return the outputs of a batch norm or its gradient: one like the input, and two with its channels."""
    return [_like_first_input(node), _channels(node), _channels(node)]


def _cross_entropy(logits: Numbers) -> list[Facts]:
    """Return the outputs of a cross entropy: the loss of each example, and the gradient."""
    return [shaped(logits[:1]), shaped(logits)]


def _resize(node: FedNode) -> Facts:
    batch, _, _, channels = node.inputs[0].dims()
    height, width = node.inputs[1].numbers()
    return shaped([batch, height, width, channels])


RULES = by_op(
    {
        "Neg Abs Sign Square Ceil Floor Round Rint Exp Expm1 Log Log1p Erf Erfc Sin Cos Tan Asin Acos Atan Sinh Cosh"
        " Sqrt Rsqrt Reciprocal Inv Tanh Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Swish Softmax"
        " LogSoftmax SqrtGrad RsqrtGrad ReciprocalGrad TanhGrad SigmoidGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad"
        " SeluGrad SoftplusGrad SoftsignGrad BiasAdd BiasAddV1 LogicalNot IsNan IsInf IsFinite ZerosLike OnesLike"
        " ReverseV2 ReverseSequence Roll Cumsum Cumprod ClipByValue MatrixBandPart LRN LRNGrad LayerNorm MaxPoolGrad"
        " MaxPool3DGrad FakeQuantWithMinMaxVars FakeQuantWithMinMaxArgs TensorScatterUpdate CollectiveReduce"
        " CollectiveReduceV2 NcclAllReduce": _like_first_input,
        "Select ResizeBilinearGrad": lambda node: Facts(node.inputs[1].shape),
        "Add AddV2": partial(_on_integers, operator.add),
        "Sub": partial(_on_integers, operator.sub),
        "Mul": partial(_on_integers, operator.mul),
        "FloorDiv": partial(_on_integers, operator.floordiv),
        "FloorMod": partial(_on_integers, operator.mod),
        "Maximum": partial(_on_integers, max),
        "Minimum": partial(_on_integers, min),
        "Div RealDiv DivNoNan TruncateDiv MulNoNan Mod TruncateMod Pow SquaredDifference Atan2 Xdivy Xlogy Xlog1py"
        " Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr": _broadcast,
        "Equal NotEqual": _equality,
        "SelectV2": partial(_broadcast, operands=3),
        "AddN": lambda node: Facts(shared_shape(node.inputs[: node.integer("N")])),
        "Sum Mean Max Min All Any ArgMax ArgMin": _reduce,
        "Prod": _reduce_by_product,
        "MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": _matmul,
        "Einsum": _einsum,
        "Conv Conv2D Conv3D": _convolution,
        "DepthwiseConv2dNative": _depthwise_convolution,
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput": _gradient_of_input,
        "Conv2DBackpropFilter Conv2DBackpropFilterWithBias Conv3DBackpropFilterV2"
        " DepthwiseConv2dNativeBackpropFilter": lambda node: shaped(node.inputs[1].as_shape()),
        "MaxPool AvgPool MaxPool3D AvgPool3D": _pool,
        "BiasAddGrad": _channels,
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGrad FusedBatchNormGradV2"
        " FusedBatchNormGradV3 BatchNormEx": _batch_norm,
        "SoftmaxCrossEntropyWithLogits": lambda node: _cross_entropy(_broadcast(node).dims()),
        "SparseSoftmaxCrossEntropyWithLogits": lambda node: _cross_entropy(node.inputs[0].dims()),
        "ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ResizeNearestNeighborGrad": _resize,
    }
)
