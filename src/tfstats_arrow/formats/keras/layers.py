"""Finds the layers of a Keras 3 file, and names their weights.

A layer in a list has its class for a path, as in `layers/dense_1`. Any other has the attribute that holds it, as in
`layers/lstm/cell`. Its weights are `vars/0`, `vars/1` and so on below that. Their names are not stored, and follow
from the layer's class.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfstats_arrow import messages
from tfstats_arrow.formats.keras.config import LayerConfig, Options
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.tensors.checkpoint import Tensor

_WEIGHT_PATH = re.compile(r"(?:(.*)/)?vars/([0-9]{1,9})", re.DOTALL)
_NUMBERED = re.compile(r"_[0-9]+$")
# The attributes of attention layers, and the names that Keras gives to the layers in them.
_ATTENTION = {"query_dense": "query", "key_dense": "key", "value_dense": "value", "output_dense": "attention_output"}
WRAPPED_KERNEL = "wrapped_kernel"  # a spectral normalisation saves the kernel of the layer inside it again
# By the class in snake case. A weight is given with the option that removes it, if there is one.
_WEIGHTS = {
    r"(einsum_)?dense|conv[123]d(_transpose)?|depthwise_conv[12]d": "kernel bias:use_bias",
    r"separable_conv[12]d": "depthwise_kernel pointwise_kernel bias:use_bias",
    r"(lstm|gru|simple_rnn|conv_lstm([123]d)?)_cell": "kernel recurrent_kernel bias:use_bias",
    r"(sync_)?batch_normalization": "gamma:scale beta:center moving_mean moving_variance",
    r"(layer|group)_normalization": "gamma:scale beta:center",
    r"rms_normalization": "scale",
    r"spectral_normalization": f"{WRAPPED_KERNEL} vector_u",
    r"normalization": "mean variance count",
    r"embedding": "embeddings",
    r"reversible_embedding": "embeddings reverse_embeddings:untied",
    r"p_re_lu": "alpha",
    r"additive_attention": "scale",
}
_QUANTISED = {
    r"(einsum_)?dense": "kernel bias:use_bias kernel_scale",
    r"embedding": "embeddings embeddings_scale",
}


@dataclass
class Layer:
    """A layer that has tensors of its own."""

    path: str  # "" for the model itself
    label: str  # its name, after those of the layers that it is in
    tensors: dict[int, Tensor]  # by position
    weight_names: dict[int, str]  # those that are known

    def label_of(self, position: int) -> str:
        return f"{self.label or 'vars'}/{self.weight_names.get(position, position)}"


def layers_of(contents: Contents, configs: dict[str, LayerConfig]) -> list[Layer]:
    """Return the layers that have tensors. An optimiser counts as a layer."""
    tensors: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for name, tensor in contents.tensors.items():
        if match := _WEIGHT_PATH.fullmatch(name):
            tensors[match[1] or ""][int(match[2])] = tensor
    tree = _LayerTree(contents, configs)
    return [tree.layer(path, dict(sorted(own.items()))) for path, own in tensors.items()]


@dataclass
class _LayerTree:
    """Looks up a layer's name and class by its path, in the file and in the model's config."""

    contents: Contents
    configs: dict[str, LayerConfig]

    def layer(self, path: str, tensors: dict[int, Tensor]) -> Layer:
        parts, names = path.split("/") if path else [], {}
        paths = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        label = "/".join(self._name(each) for each in paths if each == path or self._is_layer(each))
        is_whole = list(tensors) == list(range(len(tensors))) and f"{path}/vars" not in self.contents.partly_listed
        if path and is_whole:
            in_order = list(tensors.values())
            class_name = self._class_name(path) or _class_by_shapes(self._name(path), in_order)
            by_position = enumerate(_weight_names(class_name, self._options(path), in_order))
            names = {at: name for at, name in by_position if name}
        return Layer(path, label, tensors, names)

    def _is_layer(self, path: str) -> bool:
        """Return True if the path is that of a layer, and not of a list of layers."""
        return f"{path}/vars" in self.contents.groups

    def _options(self, path: str) -> Options:
        return self.configs[path].options if path in self.configs else {}

    def _name(self, path: str) -> str:
        """Return the layer's name. Files from before Keras 3.6 have names only in the config, if at all."""
        name = self.contents.layer_names.get(f"{path}/vars") or self._options(path).get("name")
        if name and isinstance(name, str) and (name.isprintable() or f"{path}/vars" in self.contents.layer_names):
            return name
        key = path.rpartition("/")[2].lstrip("_")
        return (self._class_name(path) or key) if key == "cell" else _ATTENTION.get(key, key)

    def _class_name(self, path: str) -> str:
        """Return the layer's class in snake case, or "" if the file does not tell."""
        parent, _, key = path.rpartition("/")
        if path in self.configs:
            return self.configs[path].class_name
        if parent and not self._is_layer(parent):
            return _NUMBERED.sub("", key)
        if key == "cell" and _has_known_weights(cell := f"{self._class_name(parent)}_cell"):
            return cell
        if key.lstrip("_") in _ATTENTION:
            return "einsum_dense"
        # A layer that was given no name is called after its class.
        name = _NUMBERED.sub("", self.contents.layer_names.get(f"{path}/vars", ""))
        return name if _has_known_weights(name) else ""


def _has_known_weights(class_name: str) -> bool:
    return any(re.fullmatch(pattern, class_name) for pattern in _WEIGHTS)


def _weight_names(class_name: str, options: Options, tensors: Sequence[Tensor]) -> list[str | None]:
    """Return a name for each of a layer's tensors, or None where its class and their number leave that open."""
    table = _QUANTISED if tensors[0].dtype == messages.DT_INT8 else _WEIGHTS
    listed = next((names for pattern, names in table.items() if re.fullmatch(pattern, class_name)), "")
    weights = [(name, option) for name, _, option in (each.partition(":") for each in listed.split())]
    kept = [(name, option) for name, option in weights if options.get(option, True)]
    required: list[str | None] = [name for name, option in kept if not option]
    if len(tensors) == len(kept):
        return [name for name, _ in kept]
    if len(tensors) == len(required):
        return required
    if len(required) < len(tensors) < len(kept):  # gamma or beta, which come first
        return [None, *required]
    return [None] * len(tensors)


def _class_by_shapes(name: str, tensors: Sequence[Tensor]) -> str:
    """Guess the class of a layer that is an attribute of another, which the file does not record, or return ""."""
    shapes = [tensor.shape for tensor in tensors]
    first = shapes[0]
    if len(first) == 1 and shapes == [first] * len(shapes):
        return {2: "layer_normalization", 4: "batch_normalization"}.get(len(shapes), "")
    if len(first) > 1 and shapes[1:] == [first[-1:]]:
        return "dense"
    if len(shapes) in (2, 3) and len(first) == len(shapes[1]) == 2 and first[1] == shapes[1][1] and "cell" in name:
        return "simple_rnn_cell"  # or any other: they name their weights alike
    if len(first) == 2 and len(shapes) == 1 and "embed" in name:
        return "embedding"
    return ""
