"""Labels and roles in a Keras 3 file, which has weights and an optimiser's variables by position alone."""

import re
from typing import Any

from tfstats_arrow import messages
from tfstats_arrow.formats.keras.config import described_layers
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.keras.layers import layers_of
from tfstats_arrow.formats.keras.optimisers import optimiser_meanings
from tfstats_arrow.formats.keras.training_order import trained_weights
from tfstats_arrow.formats.keras.weight_names import WRAPPED_KERNEL
from tfstats_arrow.formats.tensors.names import Meaning, scope_of

_METRIC = re.compile(r"(^|/)_?metrics/")  # Keras 2 saves their totals


def meanings_by_position(contents: Contents, config: Any) -> dict[str, Meaning]:
    """By the name of each tensor."""
    # A layer that saves itself in its own way can give its tensors names.
    found = {name: _weight(name.replace("/vars/", "/"), name, contents) for name in contents.tensors}
    described = described_layers(config, contents.groups)
    layers = layers_of(contents, described)
    for layer in layers:
        for position, tensor in layer.tensors.items():
            found[tensor.name] = _weight(layer.label_of(position), tensor.name, contents)
            if layer.weight_names.get(position) == WRAPPED_KERNEL:
                found[tensor.name] = found[tensor.name]._replace(role="copy")
    return found | optimiser_meanings(layers, trained_weights(layers, contents, described))


def _weight(label: str, name: str, contents: Contents) -> Meaning:
    is_weight = contents.tensors[name].dtype != messages.DT_STRING and not _METRIC.search(name)
    return Meaning(label, scope_of(label), "weight" if is_weight else "other")
