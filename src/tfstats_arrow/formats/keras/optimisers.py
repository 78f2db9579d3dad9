"""An optimiser's variables in a Keras 3 file: its iteration, its learning rate, then the slots of each weight."""

import re
from collections.abc import Sequence

from tfstats_arrow import messages
from tfstats_arrow.formats.keras.layers import Layer
from tfstats_arrow.formats.tensors.checkpoint import Tensor
from tfstats_arrow.formats.tensors.names import Meaning

# The slots of one weight, by the optimiser's default name.
_SLOTS = {
    **dict.fromkeys(("adam", "adamw", "nadam", "lamb"), ("momentum", "velocity")),
    **dict.fromkeys(("sgd", "lion"), ("momentum",)),
    "adadelta": ("accumulated_grad", "accumulated_delta_var"),
    "adagrad": ("accumulator",),
    "adamax": ("momentum", "norm"),
    "ftrl": ("accumulator", "linear"),
    "rmsprop": ("velocity",),
}


def optimiser_meanings(layers: Sequence[Layer], trained: Sequence[tuple[str, Tensor]]) -> dict[str, Meaning]:
    """By the name of each tensor that belongs to an optimiser. `trained` has the weights in its order."""
    optimisers = {layer.path: layer for layer in layers if _is_optimiser(layer)}
    found = {}
    for path, optimiser in optimisers.items():
        copies = _copies(optimiser, optimisers.get(f"{path}/inner_optimizer"))
        names = _counter_names(optimiser, copies)
        if path in ("optimizer", "optimizer/inner_optimizer"):  # which weights any other trains is not recorded
            names |= _slot_names(optimiser, trained)
        for position, tensor in optimiser.tensors.items():
            role = "copy" if position in copies else "slot" if tensor.shape else "other"
            found[tensor.name] = Meaning(f"{optimiser.label}/{names.get(position, position)}", optimiser.label, role)
    return found


def _is_optimiser(layer: Layer) -> bool:
    """A model of the user's own can have several, under any attribute."""
    key, first = layer.path.rpartition("/")[2], layer.tensors.get(0)
    counts = bool(first and not first.shape and first.dtype in (messages.DT_INT32, messages.DT_INT64))
    return key == "optimizer" or (counts and ("opt" in key or _kind(layer) in _SLOTS))


def _kind(optimiser: Layer) -> str:
    return re.sub(r"_[0-9]+$", "", optimiser.label.rpartition("/")[2]).replace("_", "").lower()


def _copies(optimiser: Layer, inner: Layer | None) -> set[int]:
    """An optimiser that scales the loss saves the variables of the one inside it again, after its own."""
    if not inner:
        return set()
    last = list(optimiser.tensors)[-len(inner.tensors) :]
    alike = [optimiser.tensors[at].shape for at in last] == [tensor.shape for tensor in inner.tensors.values()]
    return set(last) if alike else set()


def _counter_names(optimiser: Layer, copies: set[int]) -> dict[int, str]:
    if copies:
        own = ("iteration", "learning_rate", "step_counter", "dynamic_scale")
        return dict(enumerate(own)) if min(copies) == len(own) else {}
    second = optimiser.tensors.get(1)  # a schedule of learning rates has no variable
    has_rate = second and second.has_shape and not second.shape
    return {0: "iteration", 1: "learning_rate"} if has_rate else {0: "iteration"}


def _slot_names(optimiser: Layer, trained: Sequence[tuple[str, Tensor]]) -> dict[int, str]:
    """As Keras names them, but only if each weight has the usual slots, and all their shapes agree."""
    slots = {position: tensor for position, tensor in optimiser.tensors.items() if tensor.shape}
    wanted = [
        (f"{label.replace('/', '_')}_{slot}", weight.shape)
        for label, weight in trained
        for slot in _SLOTS.get(_kind(optimiser), ())
    ]
    if [tensor.shape for tensor in slots.values()] != [shape for _, shape in wanted]:
        return {}
    return {position: name for position, (name, _) in zip(slots, wanted, strict=True)}
