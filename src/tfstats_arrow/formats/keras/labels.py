"""Works out labels and roles in a Keras 3 file, which stores weights and an optimiser's variables by position alone.

An optimiser's variables are its iteration, its learning rate, and then its slots. The file does not record which
weight a slot belongs to, so a slot's label ends in its position.
"""

import re
from collections.abc import Sequence
from typing import Any

from tfstats_arrow import messages
from tfstats_arrow.formats.keras.config import layer_configs
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.keras.layers import WRAPPED_KERNEL, Layer, layers_of
from tfstats_arrow.formats.tensors.checkpoint import Tensor
from tfstats_arrow.formats.tensors.names import Meaning, scope_of

_METRIC = re.compile(r"(^|/)_?metrics/")  # Keras 2 saves their totals
# The default names of Keras's optimisers, without their underscores.
_OPTIMISER = re.compile(r"adam|adamw|nadam|lamb|sgd|lion|adadelta|adagrad|adamax|ftrl|rmsprop")


def meanings_by_position(contents: Contents, config: Any) -> dict[str, Meaning]:
    """Return the label, scope and role of each tensor of a Keras 3 file, by the tensor's name."""
    # A layer that saves itself in its own way can give its tensors names.
    found = {name: _weight_meaning(tensor, name.replace("/vars/", "/")) for name, tensor in contents.tensors.items()}
    layers = layers_of(contents, layer_configs(config, contents.groups))
    for layer in layers:
        for position, tensor in layer.tensors.items():
            found[tensor.name] = _weight_meaning(tensor, layer.label_of(position))
            if layer.weight_names.get(position) == WRAPPED_KERNEL:
                found[tensor.name] = found[tensor.name]._replace(role="copy")
    return found | _optimiser_meanings(layers)


def _weight_meaning(tensor: Tensor, label: str) -> Meaning:
    is_weight = tensor.dtype != messages.DT_STRING and not _METRIC.search(tensor.name)
    return Meaning(label, scope_of(label), "weight" if is_weight else "other")


def _optimiser_meanings(layers: Sequence[Layer]) -> dict[str, Meaning]:
    """Return the label, scope and role of each tensor that belongs to an optimiser, by the tensor's name."""
    weight_shapes = {tensor.shape for layer in layers if not _has_counter(layer) for tensor in layer.tensors.values()}
    optimisers = {layer.path: layer for layer in layers if _is_optimiser(layer, weight_shapes)}
    found = {}
    for path, optimiser in optimisers.items():
        copies = _copied_positions(optimiser, optimisers.get(f"{path}/inner_optimizer"))
        names = _counter_names(optimiser, copies)
        for position, tensor in optimiser.tensors.items():
            role = "copy" if position in copies else "slot" if tensor.shape else "other"
            found[tensor.name] = Meaning(f"{optimiser.label}/{names.get(position, position)}", optimiser.label, role)
    return found


def _has_counter(layer: Layer) -> bool:
    """Return True if its first variable is a lone integer. A layer saves first those that can be trained."""
    first = layer.tensors.get(0)
    return bool(first and not first.shape and first.dtype in (messages.DT_INT32, messages.DT_INT64))


def _is_optimiser(layer: Layer, weight_shapes: set[tuple[int, ...]]) -> bool:
    """Return True if the layer is really an optimiser. A user's own model can have several, under any attribute.

    Its slots give it away by having the shapes of other layers' kernels. Only its name tells one that has no slots.
    """
    attribute, largest = layer.path.rpartition("/")[2], max(layer.tensors.values(), key=lambda tensor: tensor.count)
    has_slots = len(largest.shape) > 1 and largest.shape in weight_shapes
    name = re.sub(r"_[0-9]+$|_", "", layer.label.rpartition("/")[2]).lower()
    is_named = "opt" in attribute or bool(_OPTIMISER.fullmatch(name))
    return attribute == "optimizer" or (_has_counter(layer) and (has_slots or is_named))


def _copied_positions(optimiser: Layer, inner: Layer | None) -> set[int]:
    """Return the positions, after its own, at which a loss-scaling optimiser saves its inner one's variables again."""
    if not inner:
        return set()
    last = list(optimiser.tensors)[-len(inner.tensors) :]
    alike = [optimiser.tensors[at].shape for at in last] == [tensor.shape for tensor in inner.tensors.values()]
    return set(last) if alike else set()


def _counter_names(optimiser: Layer, copies: set[int]) -> dict[int, str]:
    """Return the names of the scalars that come before an optimiser's slots, by their positions."""
    if copies:
        own = ("iteration", "learning_rate", "step_counter", "dynamic_scale")
        return dict(enumerate(own)) if min(copies) == len(own) else {}
    second = optimiser.tensors.get(1)  # a schedule of learning rates has no variable
    has_rate = second and second.has_shape and not second.shape
    return {0: "iteration", 1: "learning_rate"} if has_rate else {0: "iteration"}
