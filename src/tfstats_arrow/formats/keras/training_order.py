"""The order in which an optimiser has a model's weights, which is all that ties a slot to its weight."""

import re
from collections.abc import Sequence

from tfstats_arrow.formats.keras.config import Described
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.keras.layers import ATTENTION, Layer
from tfstats_arrow.formats.keras.weight_names import NOT_TRAINED
from tfstats_arrow.formats.tensors.checkpoint import Tensor

# The attributes of Keras's own layers. It saves them in the order of the alphabet, and trains them in this one.
_ATTRIBUTES = ("layers", "layer", "cell", "forward_layer", "backward_layer", *ATTENTION)
_NUMBERED = re.compile(r"(.*?)(?:_([0-9]{1,9}))?", re.DOTALL)


def trained_weights(
    layers: Sequence[Layer], contents: Contents, described: dict[str, Described]
) -> list[tuple[str, Tensor]]:
    """With their labels. Empty if the order cannot be told, as when a model has layers in attributes of its own."""
    positions = {path: layer.position for path, layer in described.items()} or _order_in_file(contents)
    layers = [layer for layer in layers if layer.path.partition("/")[0] != "optimizer"]
    ranks = {layer.path: _rank(layer.path, positions) for layer in layers}
    if None in ranks.values():
        return []
    return [
        (layer.label_of(position), tensor)
        for layer in sorted(layers, key=lambda layer: ranks[layer.path] or [])
        for position, tensor in layer.tensors.items()
        if layer.options.get("trainable", True) and layer.weight_names.get(position) not in NOT_TRAINED
    ]


def _rank(path: str, positions: dict[str, int]) -> list[int] | None:
    """A number for each part of the path, which orders it among its neighbours."""
    parts, rank = path.split("/"), []
    for depth, key in enumerate(parts):
        if depth and parts[depth - 1] == "layers" and (listed := "/".join(parts[: depth + 1])) in positions:
            rank.append(positions[listed])
        elif key.lstrip("_") in _ATTRIBUTES:
            rank.append(_ATTRIBUTES.index(key.lstrip("_")))
        else:
            return None
    return rank


def _order_in_file(contents: Contents) -> dict[str, int]:
    """The position of each layer of a list. Keras writes them in order, but HDF5 may put one in an earlier gap.

    Empty if that shows, because the layers of a class do not come by their numbers.
    """
    positions: dict[str, int] = {}
    last_numbers: dict[str, int] = {}
    for name in sorted(contents.places, key=contents.places.__getitem__):
        for list_of_layers in re.finditer(r"(?:^|/)layers/[^/]+", name):
            if (path := name[: list_of_layers.end()]) not in positions and (match := _NUMBERED.fullmatch(path)):
                kind, number = match[1], int(match[2] or 0)
                if number < last_numbers.get(kind, 0):
                    return {}
                positions[path], last_numbers[kind] = len(positions), number
    return positions
