"""Keras 3 stores a layer's weights by position. Their names follow from the layer's class."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfstats_arrow import messages
from tfstats_arrow.formats.tensors.checkpoint import Tensor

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
NOT_TRAINED = {"moving_mean", "moving_variance", "mean", "variance", "count", "vector_u", WRAPPED_KERNEL}


def is_known(kind: str) -> bool:
    return any(re.fullmatch(pattern, kind) for pattern in _WEIGHTS)


def weight_names(kind: str, options: Mapping[str, Any], tensors: Sequence[Tensor]) -> list[str | None]:
    """A name for each tensor, or None where the class and the number of tensors leave it open."""
    table = _QUANTISED if tensors[0].dtype == messages.DT_INT8 else _WEIGHTS
    listed = next((names for pattern, names in table.items() if re.fullmatch(pattern, kind)), "")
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


def kind_by_shapes(name: str, tensors: Sequence[Tensor]) -> str:
    """The likely class of a layer that is an attribute of another, since the file does not record it. Or ""."""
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
