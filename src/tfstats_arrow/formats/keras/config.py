"""Reads each layer's class and options from a model's config."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tfstats_arrow.formats.keras.contents import Contents

Options = dict[str, Any]
_ALWAYS_WEIGHTED = re.compile(
    r"(Einsum)?Dense|(Depthwise|Separable)?Conv(LSTM)?[123]D(Transpose)?|LSTM|GRU|SimpleRNN|Embedding|BatchNormalization"
    r"|MultiHeadAttention|GroupQueryAttention|PReLU"
)


class LayerConfig(NamedTuple):
    class_name: str  # in snake case
    options: Options


def layer_configs(config: Any, groups: Collection[str]) -> dict[str, LayerConfig]:
    """Return each layer's config, by the path that Keras saves the layer under.

    `groups` are the groups of the weights' file. Anything in the config that is not as Keras writes it is left out.
    """
    layers = _walk(config, "", groups, set())
    return {path: LayerConfig(_snake_case(layer["class_name"]), layer["config"]) for path, layer in layers}


def layers_without_weights(config: Any, contents: Contents) -> list[str]:
    """Return the names of Keras's own layers that were built and must have weights, but lack some in the file."""
    counts = Counter(name[: slash.start()] for name in contents.tensors for slash in re.finditer("/", name))
    layers = list(_walk(config, "", contents.groups, set()))
    # A layer that is shared, or that is also an attribute of the model, is saved in just one of its places.
    saved = {name for group, name in contents.layer_names.items() if counts[group.removesuffix("/vars")]}
    saved |= {str(layer["config"].get("name")) for path, layer in layers if counts[path]}
    plain = {path for path, layer in layers if layer["class_name"] in ("Sequential", "Functional")}
    return [
        name
        for path, layer in layers
        if counts[path] < _fewest_weights(layer)
        if (name := str(layer["config"].get("name"))) not in saved or counts[path]
        if contents.layer_names or path.rpartition("layers/")[0].removesuffix("/") in plain
    ]


def _fewest_weights(layer: Any) -> int:
    options = layer["config"]
    if layer.get("module") != "keras.layers" or "build_config" not in layer:
        return 0
    if layer["class_name"] in ("LayerNormalization", "GroupNormalization"):
        return bool(options.get("center") or options.get("scale"))
    return 1 + bool(options.get("use_bias")) if _ALWAYS_WEIGHTED.fullmatch(layer["class_name"]) else 0


def _walk(layer: Any, path: str, groups: Collection[str], shared: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the path and the config of a layer, and of every layer inside it."""
    if not _is_layer(layer):
        return
    yield path, layer
    options, prefix = layer["config"], f"{path}/" if path else ""
    for key in ("layer", "backward_layer", "cell"):
        attribute = "forward_layer" if (layer["class_name"], key) == ("Bidirectional", "layer") else key
        yield from _walk(options.get(key), prefix + attribute, groups, shared)
    counts: Counter[str] = Counter()
    for inner in filter(_is_layer, options["layers"] if isinstance(options.get("layers"), list) else []):
        name = _snake_case(inner["class_name"])
        inner_path = f"{prefix}layers/{name}_{counts[name]}" if counts[name] else f"{prefix}layers/{name}"
        if "shared_object_id" in inner:
            # A shared layer is saved once. Keras 3 leaves its number out elsewhere; Keras 2 gives that to the next.
            if str(inner["shared_object_id"]) in shared and inner_path in groups:
                continue
            shared.add(str(inner["shared_object_id"]))
        counts[name] += 1
        yield from _walk(inner, inner_path, groups, shared)


def _is_layer(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("class_name"), str) and isinstance(value.get("config"), dict)
    )


def _snake_case(name: str) -> str:
    """Convert a class name as Keras does, to `conv2d_transpose`, `lstm_cell` or `p_re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
