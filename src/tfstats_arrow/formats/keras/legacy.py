"""Works out labels and roles in a legacy `.h5`, where each layer's group holds its weights under their full names."""

import re
from collections import defaultdict

from tfstats_arrow import messages
from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.tensors.blocks import blocks
from tfstats_arrow.formats.tensors.checkpoint import FaultError, Tensor
from tfstats_arrow.formats.tensors.names import Meaning, scope_of

_OUTPUT_NUMBER = re.compile(r":[0-9]+$")  # Keras 2 names a weight `dense/kernel:0`
_OPTIMISER = "optimizer_weights/"


def legacy_meanings(contents: Contents) -> dict[str, Meaning]:
    """Return the label, scope and role of each tensor of a legacy file, by the tensor's name."""
    found = {}
    # By the scope that the weights' own names have, then by the layer that they are stored under, then by name.
    scopes: dict[str, dict[str, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for path, tensor in contents.tensors.items():
        if path.startswith(_OPTIMISER):
            label = _OUTPUT_NUMBER.sub("", path.removeprefix(_OPTIMISER))
            found[path] = Meaning(label, scope_of(label), "slot" if tensor.shape else "other")
        else:
            layer, name = _layer_and_name(path, contents.legacy_layers)
            label = _label(layer, name)
            found[path] = Meaning(label, scope_of(label), "other" if tensor.dtype == messages.DT_STRING else "weight")
            if scope := scope_of(name):
                scopes[scope][layer][name] = tensor
    for stored in scopes.values():
        # A weight is stored under each layer or nested model that uses it. The layer that made it has them all.
        original, *others = sorted(
            stored.values(), key=lambda own: (-len(own), min(len(found[t.name].label) for t in own.values()))
        )
        for tensors in others:
            if _are_among(tensors, original):
                found |= {tensor.name: found[tensor.name]._replace(role="copy") for tensor in tensors.values()}
    return found


def _layer_and_name(path: str, layers: set[str]) -> tuple[str, str]:
    """Split a tensor's path into its layer and its own name. Both can have slashes."""
    group = path
    while group and group not in layers:
        group = group.rpartition("/")[0]
    name = path.removeprefix(f"{group}/") if group else path.removeprefix("model_weights/")
    return group.removeprefix("model_weights/"), _OUTPUT_NUMBER.sub("", name)


def _label(layer: str, name: str) -> str:
    """Return a label that begins with the layer. A weight's name can have the model before its layer, or no layer."""
    if layer in ("", "top_level_model_weights"):
        return name
    _, found, rest = f"/{name}".partition(f"/{layer}/")
    return f"{layer}/{rest if found else name}"


def _are_among(ones: dict[str, Tensor], others: dict[str, Tensor]) -> bool:
    """Return True if `others` has each of these weights' names and values. Reading stops at the first difference."""
    if ones.keys() - others.keys():
        return False
    varies = False
    with RangeReader() as reader:
        for name, one in ones.items():
            if (one.dtype, one.shape) != (others[name].dtype, others[name].shape):
                return False
            try:
                for block, other in zip(blocks(one, reader), blocks(others[name], reader), strict=False):
                    if block.tobytes() != other.tobytes():
                        return False
                    varies = varies or block.min() < block.max()
            except FaultError:
                return False
    return bool(varies)  # two batch norms that are not yet trained agree too
