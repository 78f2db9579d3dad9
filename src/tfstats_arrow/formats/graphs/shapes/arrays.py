"""Rules for the ops that make and rearrange tensors. Models compute shapes with them, so they follow values too."""

from collections.abc import Iterable

from tfstats_arrow.formats.graphs.shapes.facts import (
    MAX_VALUES,
    NOTHING,
    UNKNOWN,
    Facts,
    NotKnownError,
    Number,
    Numbers,
    certain,
    declared,
    filled_in,
    product,
    required,
    shaped,
)
from tfstats_arrow.formats.graphs.shapes.node import FedNode, axis_in, by_op
from tfstats_arrow.formats.tensors.dtypes import dtype_name
from tfstats_arrow.formats.tensors.values import to_numpy

_INDEX_TYPES = ("int32", "int64")


def _constant(node: FedNode) -> Facts:
    tensor = node.attr("value", "tensor")
    shape = required(declared(tensor.tensor_shape))
    if certain(product(shape[:MAX_VALUES])) > MAX_VALUES or dtype_name(tensor.dtype) not in _INDEX_TYPES:
        return shaped(shape)
    return shaped(shape, to_numpy(tensor, max_bytes=8 * MAX_VALUES).ravel().tolist())


def _cast(node: FedNode) -> Facts:
    keeps_values = dtype_name(node.attr("DstT", "type")) in _INDEX_TYPES
    return node.inputs[0] if keeps_values else Facts(node.inputs[0].shape)


def _shape_vector(shape: Numbers | None) -> Facts:
    return NOTHING if shape is None else shaped([len(shape)], shape)


def _reshape(node: FedNode) -> Facts:
    tensor, asked = node.inputs[0], list(node.inputs[1].numbers())
    if asked.count(-1) == 1 and tensor.shape is not None:
        free = asked.index(-1)
        asked[free] = product(tensor.shape) // product(asked[:free] + asked[free + 1 :])
    return shaped(asked, tensor.values)


def _expand_dims(node: FedNode) -> Facts:
    dims = node.inputs[0].dims()
    axis = axis_in(len(dims) + 1, node.inputs[1].integer())
    return shaped((*dims[:axis], 1, *dims[axis:]), node.inputs[0].values)


def _squeeze(node: FedNode) -> Facts:
    dims = node.inputs[0].dims()
    axes = [axis_in(len(dims), axis) for axis in node.integers("squeeze_dims")]
    axes = axes or [axis for axis, size in enumerate(dims) if certain(size) == 1]
    return shaped([size for axis, size in enumerate(dims) if axis not in axes], node.inputs[0].values)


def _transpose(node: FedNode) -> Facts:
    dims = node.inputs[0].dims()
    return shaped([dims[axis] for axis in node.inputs[1].integers()])


def shared_shape(tensors: Iterable[Facts]) -> Numbers:
    """Return the shape of tensors that must all have the same one, from what is known of each."""
    shape = None
    for tensor in tensors:
        shape = filled_in(shape, tensor.shape)
    return required(shape)


def _pack(node: FedNode) -> Facts:
    dims = shared_shape(node.inputs)
    axis = axis_in(len(dims) + 1, node.integer("axis", 0))
    values = None
    if len(dims) <= 1 and axis == 0 and all(part.values for part in node.inputs):
        values = [value for part in node.inputs for value in part.numbers()]
    elif not dims:
        values = [part.values[0] if part.values else UNKNOWN for part in node.inputs]
    return shaped((*dims[:axis], len(node.inputs), *dims[axis:]), values)


def _unpack(node: FedNode) -> list[Facts]:
    tensor, count = node.inputs[0], node.num_outputs("num")
    dims = tensor.dims()
    if dims == (count,) and tensor.values:
        return [shaped((), [value]) for value in tensor.values]
    axis = axis_in(len(dims), node.integer("axis", 0))
    return [shaped(dims[:axis] + dims[axis + 1 :])] * count


def _concat(node: FedNode) -> Facts:
    count = node.integer("N")
    parts = node.inputs[:count]
    dims = list(shared_shape(parts))
    axis = axis_in(len(dims), node.inputs[count].integer())
    length: Number = 0
    for part in parts:
        length += part.shape[axis] if part.shape else UNKNOWN
    dims[axis] = length
    if len(dims) == 1 and isinstance(length, int) and length <= MAX_VALUES:
        return shaped(dims, [value for part in parts for value in part.numbers()])
    return shaped(dims)


def _resized(dims: Numbers, axis: int, size: Number) -> Facts:
    resized = list(dims)
    resized[axis] = size
    return shaped(resized)


def _split(node: FedNode) -> list[Facts]:
    axis, dims, count = node.inputs[0].integer(), node.inputs[1].dims(), node.num_outputs("num_split")
    return [_resized(dims, axis, dims[axis] // count)] * count


def _split_by_sizes(node: FedNode) -> list[Facts]:
    dims, sizes, axis = node.inputs[0].dims(), node.inputs[1].integers(), node.inputs[2].integer()
    rest = dims[axis] - sum(size for size in sizes if size != -1)
    return [_resized(dims, axis, rest if size == -1 else size) for size in sizes]


def _slice(node: FedNode) -> Facts:
    tensor, starts, sizes = node.inputs[0], node.inputs[1].numbers(), node.inputs[2].numbers()
    wholes = tensor.shape or (UNKNOWN,) * len(sizes)
    dims = [whole - start if size == -1 else size for whole, start, size in zip(wholes, starts, sizes, strict=True)]
    match tensor.values, starts, dims:
        case tuple(values), [int(start)], [int(size)]:
            return shaped(dims, values[start : start + size])
    return shaped(dims)


def _strided_slice(node: FedNode) -> Facts:
    tensor = node.inputs[0]
    whole = tensor.dims()
    starts, stops, strides = (operand.numbers() for operand in node.inputs[1:4])
    from_first, to_last, ellipsis, new_axis, shrunk = (
        {position for position in range(len(starts)) if node.integer(f"{name}_mask", 0) >> position & 1}
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    under_ellipsis = len(whole) - len(starts) + len(ellipsis | new_axis)
    if under_ellipsis < 0:
        raise NotKnownError
    left, dims = list(whole), list[Number]()
    values = tensor.values if len(whole) == len(starts) == 1 else None
    for position in range(len(starts)):
        start = None if position in from_first else starts[position]
        stop = None if position in to_last else stops[position]
        if position in ellipsis:
            dims += left[:under_ellipsis]
            del left[:under_ellipsis]
        elif position in new_axis:
            dims.append(1)
        elif position in shrunk:
            del left[0]
            index = starts[position]
            values = (values[index],) if values and isinstance(index, int) and start is not None else None
        elif UNKNOWN in (size := left.pop(0), start, stop, strides[position]):
            dims.append(UNKNOWN)
        else:
            taken: slice = slice(start, stop, strides[position])
            dims.append(len(range(certain(size))[taken]))
            values = values and values[taken]
    return shaped(dims + left, values)


def _gather(node: FedNode, params: Numbers, axis: int) -> Facts:
    indices, axis = node.inputs[1], axis_in(len(params), axis)
    if (batch_dims := node.integer("batch_dims", 0)) < 0:
        batch_dims += len(indices.dims())
    values = None
    if len(params) == 1 and (chosen_from := node.inputs[0].values) and indices.values is not None:
        values = [chosen_from[index] if isinstance(index, int) else UNKNOWN for index in indices.values]
    return shaped(params[:axis] + indices.dims()[batch_dims:] + params[axis + 1 :], values)


def _gather_nd(node: FedNode) -> Facts:
    indices = node.inputs[1].dims()
    return shaped(indices[:-1] + node.inputs[0].dims()[certain(indices[-1]) :])


def _margins(pairs: Facts) -> list[Number]:
    """Return the total padding or cropping along each axis, from a matrix of pairs."""
    values = required(pairs.values)
    return [before + after for before, after in zip(values[::2], values[1::2], strict=True)]


def _pad(node: FedNode) -> Facts:
    return shaped([size + more for size, more in zip(node.inputs[0].dims(), _margins(node.inputs[1]), strict=True)])


def _space_to_batch(node: FedNode) -> Facts:
    (batch, *dims), blocks, added = node.inputs[0].dims(), node.inputs[1].integers(), _margins(node.inputs[2])
    spatial = [(dims[axis] + added[axis]) // block for axis, block in enumerate(blocks)]
    return shaped([batch * product(blocks), *spatial, *dims[len(blocks) :]])


def _batch_to_space(node: FedNode) -> Facts:
    (batch, *dims), blocks, cropped = node.inputs[0].dims(), node.inputs[1].integers(), _margins(node.inputs[2])
    spatial = [dims[axis] * block - cropped[axis] for axis, block in enumerate(blocks)]
    return shaped([batch // product(blocks), *spatial, *dims[len(blocks) :]])


def _tile(node: FedNode) -> Facts:
    return shaped([size * times for size, times in zip(node.inputs[0].dims(), node.inputs[1].numbers(), strict=True)])


def _range(node: FedNode) -> Facts:
    if any(operand.values is None or UNKNOWN in operand.values for operand in node.inputs):
        return shaped([UNKNOWN])
    start, stop, stride = (operand.integer() for operand in node.inputs)
    numbers = range(start, stop, stride)
    return shaped([len(numbers)], numbers[: MAX_VALUES + 1])


def _inverse_permutation(node: FedNode) -> Facts:
    order = node.inputs[0].integers()
    return shaped([len(order)], [order.index(axis) for axis in range(len(order))])


def _one_hot(node: FedNode) -> Facts:
    dims, (depth,) = node.inputs[0].dims(), node.inputs[1].numbers()
    axis = axis_in(len(dims) + 1, node.integer("axis", -1))
    return shaped((*dims[:axis], depth, *dims[axis:]))


RULES = by_op(
    {
        "Const HostConst": _constant,
        "Cast": _cast,
        "Shape ShapeN": lambda node: [_shape_vector(tensor.shape) for tensor in node.inputs],
        "VariableShape": lambda node: _shape_vector(node.inputs[0].held),
        "TensorListElementShape": lambda node: _shape_vector(required(node.inputs[0].held)[1:]),
        "Size": lambda node: shaped((), [product(node.inputs[0].dims())]),
        "Rank": lambda node: shaped((), [len(node.inputs[0].dims())]),
        "Reshape": _reshape,
        "ExpandDims": _expand_dims,
        "Squeeze": _squeeze,
        "Transpose ConjugateTranspose": _transpose,
        "Pack": _pack,
        "Unpack": _unpack,
        "ConcatV2": _concat,
        "Concat": lambda node: _concat(FedNode([*node.inputs[1:], node.inputs[0]], node.attrs)),
        "Split": _split,
        "SplitV": _split_by_sizes,
        "Slice": _slice,
        "StridedSlice": _strided_slice,
        "Gather": lambda node: _gather(node, node.inputs[0].dims(), 0),
        "GatherV2": lambda node: _gather(node, node.inputs[0].dims(), node.inputs[2].integer()),
        "ResourceGather": lambda node: _gather(node, required(node.inputs[0].held), node.integer("batch_dims", 0)),
        "GatherNd": _gather_nd,
        "Pad PadV2 MirrorPad": _pad,
        "SpaceToBatchND": _space_to_batch,
        "BatchToSpaceND": _batch_to_space,
        "Tile": _tile,
        "Range": _range,
        "InvertPermutation": _inverse_permutation,
        "OneHot": _one_hot,
        "BroadcastTo": lambda node: shaped(node.inputs[1].as_shape()),
        "ScatterNd": lambda node: shaped(node.inputs[2].as_shape()),
        "Fill Empty StridedSliceGrad AvgPoolGrad AvgPool3DGrad RandomUniform RandomUniformInt RandomStandardNormal"
        " TruncatedNormal StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomNormal StatelessRandomNormalV2"
        " StatelessTruncatedNormal StatelessTruncatedNormalV2": lambda node: shaped(node.inputs[0].as_shape()),
    }
)
