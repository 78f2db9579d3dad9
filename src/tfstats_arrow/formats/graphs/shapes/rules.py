"""Finds the rule for an op, and has the rules for inputs, variables, lists and ops that only pass tensors on."""

import re
from contextlib import suppress
from functools import lru_cache

from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.graphs.shapes import arithmetic, arrays
from tfstats_arrow.formats.graphs.shapes.facts import (
    UNKNOWN,
    Facts,
    NotKnownError,
    Number,
    common,
    declared,
    filled_in,
    required,
    shaped,
    sizes,
)
from tfstats_arrow.formats.graphs.shapes.node import FedNode, Rule, by_op

# A fused or oneDNN form has the shapes of its plain op.
_VARIANT_PREFIX = re.compile(r"^_(Mkl|Zen)?(Native)?(Fused(?!BatchNorm(Grad)?(V\d)?$))?")
# In a function, an input names an output of its producer. These are the ops with a rule and several named outputs.
_OUTPUT_NAMES = {
    "Switch": ("output_false", "output_true"),
    "Merge": ("output", "value_index"),
    "FusedBatchNorm": ("y", "batch_mean", "batch_variance"),
    "BatchNormEx": ("y", "batch_mean", "batch_variance"),
    "FusedBatchNormGrad": ("x_backprop", "scale_backprop", "offset_backprop"),
    "SoftmaxCrossEntropyWithLogits": ("loss", "backprop"),
    "SparseSoftmaxCrossEntropyWithLogits": ("loss", "backprop"),
    "TensorListPopBack": ("output_handle", "tensor"),
}


def _declared_tensor(node: FedNode) -> Facts:
    """Return the shape in the node's attr. A scalar's counts as unknown, which is what old graphs mean by it."""
    return Facts(node.shape("shape") or None)


def _handle_argument(node: FedNode) -> Facts:
    (held,) = node.attr("_handle_shapes", "list").shape
    return Facts((), held=declared(held))


def _new_list(element_shape: Facts, length: Number) -> Facts:
    return Facts((), held=sizes([length]) + element_shape.as_shape())


def _list_of_other_length(handle: Facts) -> Facts:
    return Facts((), held=handle.held and (UNKNOWN, *handle.held[1:]))


def _list_with(handle: Facts, item: Facts) -> Facts:
    """Return the facts of a list once `item` is put in it, which need not have the shape of its first elements."""
    held = required(handle.held)
    return Facts((), held=(held[0], *required(common(held[1:], item.shape))))


def _set_item(node: FedNode) -> Facts:
    handle = _list_with(node.inputs[0], node.inputs[2])
    return _list_of_other_length(handle) if node.flag("resize_if_index_out_of_bounds") else handle


def _list_element(handle: Facts, element_shape: Facts) -> Facts:
    shape = handle.held[1:] if handle.held else None
    with suppress(NotKnownError):
        shape = filled_in(shape, element_shape.as_shape())
    return Facts(shape)


def _stacked_list(node: FedNode) -> Facts:
    handle, length = node.inputs[0], node.integer("num_elements", -1)
    first = handle.held[0] if handle.held and length < 0 else length
    return shaped([first, *_list_element(handle, node.inputs[1]).dims()])


_RULES = (
    arrays.RULES
    | arithmetic.RULES
    | by_op(
        {
            "Identity RefIdentity StopGradient PreventGradient Snapshot CheckNumerics GuaranteeConst Print"
            " Enter RefEnter Exit RefExit NextIteration RefNextIteration": lambda node: node.inputs[0],
            "IdentityN": lambda node: list(node.inputs),
            "Switch RefSwitch": lambda node: [node.inputs[0]] * 2,
            "SwitchN": lambda node: [node.inputs[0]] * node.num_outputs("num_outs"),
            "EnsureShape": lambda node: Facts(filled_in(node.shape("shape"), node.inputs[0].shape)),
            "Placeholder Variable VariableV2": _declared_tensor,
            "PlaceholderV2 PlaceholderWithDefault": lambda node: Facts(node.shape("shape")),
            "IteratorGetNext IteratorGetNextSync OptionalGetValue MultiDeviceIteratorGetNextFromShard": lambda node: [
                Facts(declared(shape)) for shape in node.attr("output_shapes", "list").shape
            ],
            "VarHandleOp": lambda node: Facts((), held=node.shape("shape")),
            "Arg DeviceArg": _handle_argument,
            "ReadVariableOp": lambda node: Facts(node.inputs[0].held),
            "EmptyTensorList": lambda node: _new_list(node.inputs[0], UNKNOWN),
            "TensorListReserve": lambda node: _new_list(node.inputs[0], node.inputs[1].numbers()[0]),
            "TensorListFromTensor": lambda node: Facts((), held=node.inputs[0].shape),
            "TensorListSetItem": _set_item,
            "TensorListPushBack": lambda node: _list_of_other_length(_list_with(node.inputs[0], node.inputs[1])),
            "TensorListPopBack": lambda node: [
                _list_of_other_length(node.inputs[0]),
                _list_element(node.inputs[0], node.inputs[1]),
            ],
            "TensorListGetItem": lambda node: _list_element(node.inputs[0], node.inputs[2]),
            "TensorListStack": _stacked_list,
            "TensorListLength": lambda node: shaped((), required(node.inputs[0].held)[:1]),
        }
    )
)


@lru_cache(maxsize=4096)
def rule_for(op: str) -> Rule | None:
    return _RULES.get(_VARIANT_PREFIX.sub("", op))


def apply(rule: Rule, node: FedNode) -> list[Facts]:
    """Return the facts of the node's outputs, as far as the rule can tell them."""
    try:
        outputs = rule(node)
    except (NotKnownError, MalformedError, LookupError, ValueError, ArithmeticError):
        return []  # a fact is missing, or the node could not run as it is written
    return [outputs] if isinstance(outputs, Facts) else outputs


@lru_cache(maxsize=4096)
def output_names(op: str) -> tuple[str, ...]:
    """Return the names of an op's outputs in order, if it has a rule and several names, and otherwise ()."""
    return _OUTPUT_NAMES.get(re.sub(r"^Ref|V\d$", "", _VARIANT_PREFIX.sub("", op)), ())
