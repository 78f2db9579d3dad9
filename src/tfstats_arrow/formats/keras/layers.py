"""The layers of a Keras 3 file.

A layer in a list has its class for a path, as in `layers/dense_1`. Any other has the attribute that holds it, as in
`layers/lstm/cell`. Its weights are `vars/0`, `vars/1` and so on below that.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

from tfstats_arrow.formats.keras.config import Described, Options
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.keras.weight_names import is_known, kind_by_shapes, weight_names
from tfstats_arrow.formats.tensors.checkpoint import Tensor

_WEIGHT_PATH = re.compile(r"(?:(.*)/)?vars/([0-9]{1,9})", re.DOTALL)
_NUMBERED = re.compile(r"_[0-9]+$")
# The attributes of attention layers, and the names that Keras gives to the layers in them.
ATTENTION = {"query_dense": "query", "key_dense": "key", "value_dense": "value", "output_dense": "attention_output"}


@dataclass
class Layer:
    path: str  # "" for the model itself
    label: str  # its name, after those of the layers that it is in
    tensors: dict[int, Tensor]  # by position
    weight_names: dict[int, str]  # those that are known
    options: Options  # from the model's config

    def label_of(self, position: int) -> str:
        return f"{self.label or 'vars'}/{self.weight_names.get(position, position)}"


def layers_of(contents: Contents, described: dict[str, Described]) -> list[Layer]:
    """Those that have tensors. An optimiser counts as one."""
    tensors: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for name, tensor in contents.tensors.items():
        if match := _WEIGHT_PATH.fullmatch(name):
            tensors[match[1] or ""][int(match[2])] = tensor
    tree = _Tree(contents, described)
    return [tree.layer(path, dict(sorted(own.items()))) for path, own in tensors.items()]


@dataclass
class _Tree:
    contents: Contents
    described: dict[str, Described]

    def layer(self, path: str, tensors: dict[int, Tensor]) -> Layer:
        parts, names = path.split("/") if path else [], {}
        paths = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        label = "/".join(self._name(each) for each in paths if each == path or self._is_layer(each))
        is_whole = list(tensors) == list(range(len(tensors))) and f"{path}/vars" not in self.contents.partly_listed
        if path and is_whole:
            in_order = list(tensors.values())
            kind = self._kind(path) or kind_by_shapes(self._name(path), in_order)
            names = {at: name for at, name in enumerate(weight_names(kind, self._options(path), in_order)) if name}
        return Layer(path, label, tensors, names, self._options(path))

    def _is_layer(self, path: str) -> bool:
        """As opposed to a list of layers."""
        return f"{path}/vars" in self.contents.groups

    def _options(self, path: str) -> Options:
        return self.described[path].options if path in self.described else {}

    def _name(self, path: str) -> str:
        """Files from before Keras 3.6 have names only in the config, if at all."""
        name = self.contents.layer_names.get(f"{path}/vars") or self._options(path).get("name")
        if name and isinstance(name, str) and (name.isprintable() or f"{path}/vars" in self.contents.layer_names):
            return name
        key = path.rpartition("/")[2].lstrip("_")
        return (self._kind(path) or key) if key == "cell" else ATTENTION.get(key, key)

    def _kind(self, path: str) -> str:
        """The layer's class in snake case, or "" if the file does not tell."""
        parent, _, key = path.rpartition("/")
        if path in self.described:
            return self.described[path].kind
        if parent and not self._is_layer(parent):
            return _NUMBERED.sub("", key)
        if key == "cell" and is_known(cell := f"{self._kind(parent)}_cell"):
            return cell
        if key.lstrip("_") in ATTENTION:
            return "einsum_dense"
        # A layer that was given no name is called after its class.
        name = _NUMBERED.sub("", self.contents.layer_names.get(f"{path}/vars", ""))
        return name if is_known(name) else ""
