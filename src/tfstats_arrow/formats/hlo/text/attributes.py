"""This module fills an instruction's fields from its attributes. Those that no table needs are passed over."""

import re
from collections.abc import Callable
from typing import Any

from tfstats_arrow.decode.pool import public_names
from tfstats_arrow.formats.hlo.text.syntax import STRING, numbers, text_of, unquoted

_METADATA = re.compile(rf"\b(\w++)=({STRING}|[^\s}}]+)")
_WINDOW_FIELDS = {"size": "size", "stride": "stride", "lhs_dilate": "base_dilation", "rhs_dilate": "window_dilation"}
_MESH = re.compile(r"\{mesh\[([^\]]*)\]")
_AXIS = re.compile(r"'([^']*)'(?:=(\d+)|:\((\d+)\)(\d+))?")
_TILES = re.compile(r"devices=\[([\d,]*)\]")


def _metadata(instruction: Any, value: str) -> None:
    for key, written in _METADATA.findall(value):
        if key in ("op_name", "op_type", "source_file"):
            setattr(instruction.metadata, key, text_of(written))
        elif key in ("source_line", "stack_frame_id"):
            setattr(instruction.metadata, key, int(written))


def _window(instruction: Any, value: str) -> None:
    """Fill in a window such as `{size=3x3 stride=2x2 pad=1_1x1_1}`."""
    parts = {key: axes.split("x") for key, axes in re.findall(r"\b(\w++)=([^\s}]+)", value)}
    for axis in range(len(parts.get("size", []))):
        fields = {field: int(parts[key][axis]) if key in parts else 1 for key, field in _WINDOW_FIELDS.items()}
        low, high = parts["pad"][axis].split("_") if "pad" in parts else (0, 0)
        instruction.window.dimensions.add(**fields, padding_low=int(low), padding_high=int(high))


def _dim_labels(instruction: Any, value: str) -> None:
    """Fill in a convolution's axes, from labels such as `b01f_01io->b01f`."""
    axes = instruction.convolution_dimension_numbers
    image, kernel, output = re.split("_|->", value)
    axes.input_batch_dimension, axes.input_feature_dimension = image.index("b"), image.index("f")
    axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension = kernel.index("i"), kernel.index("o")
    axes.output_batch_dimension, axes.output_feature_dimension = output.index("b"), output.index("f")
    for name, labels in (("input", image), ("kernel", kernel), ("output", output)):
        places = (labels.index(digit) for digit in sorted(filter(str.isdigit, labels)))
        getattr(axes, f"{name}_spatial_dimensions").extend(places)


def _sharding(instruction: Any, value: str) -> None:
    sharding = public_names()["OpSharding"]()
    if value.startswith("{{"):
        sharding.type = sharding.TUPLE
    elif mesh := _MESH.match(value):
        _named_sharding(sharding.named_sharding, mesh[1], value[mesh.end() :])
    elif tiles := _TILES.search(value):
        sharding.type, sharding.replicate_on_last_tile_dim = sharding.OTHER, "last_tile_dim_replicate" in value
        sharding.tile_assignment_dimensions.extend(numbers(tiles[1]))
        kinds = re.findall(r"\w+", value.partition("last_tile_dims=")[2].partition("}")[0])
        sharding.last_tile_dims.extend(kind.upper() for kind in kinds)
    else:
        kind = re.findall(r"[a-z]+", value)[0].upper()
        sharding.type = kind if kind in ("REPLICATED", "MAXIMAL", "MANUAL", "UNREDUCED") else "UNKNOWN"
    instruction.sharding = sharding.SerializeToString()


def _named_sharding(named: Any, mesh: str, rest: str) -> None:
    """Fill in the axes that an array is split over. Which dimension each one splits does not matter here."""
    named.SetInParent()
    names = [named.mesh.axes.add(name=name, size=int(size)).name for name, size, _, _ in _AXIS.findall(mesh)]
    split = named.dim_shardings.add()
    for name, _, before, size in _AXIS.findall(re.sub(r"replicated=\{[^}]*\}|metadata=.*", "", rest)):
        axis = split.axes.add(mesh_axis_index=names.index(name))
        if size:
            axis.sub_axis_info.pre_size, axis.sub_axis_info.size = int(before), int(size)


def _one(field: str, parse: Callable[[str], object]) -> Callable[[Any, str], None]:
    return lambda instruction, value: setattr(instruction, field, parse(value))


def _several(field: str) -> Callable[[Any, str], None]:
    return lambda instruction, value: getattr(instruction, field).extend(numbers(value))


def _of_dot(field: str) -> Callable[[Any, str], None]:
    return lambda instruction, value: getattr(instruction.dot_dimension_numbers, field).extend(numbers(value))


FILLERS: dict[str, Callable[[Any, str], None]] = {
    "metadata": _metadata,
    "window": _window,
    "dim_labels": _dim_labels,
    "sharding": _sharding,
    "kind": _one("fusion_kind", str),
    "index": _one("tuple_index", int),
    "custom_call_target": _one("custom_call_target", text_of),
    "backend_config": _one("backend_config", unquoted),
    **{field: _one(field, int) for field in ("feature_group_count", "batch_group_count")},
    **{field: _several(field) for field in ("dimensions", "fft_length")},
    **{
        f"{side}_{role}_dims": _of_dot(f"{side}_{role}_dimensions")
        for side in ("lhs", "rhs")
        for role in ("contracting", "batch")
    },
}
