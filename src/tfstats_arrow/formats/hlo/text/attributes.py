"""This module fills an instruction's fields from its attributes. Those that no table needs are passed over."""

import re
from collections.abc import Callable
from typing import Any

from tfstats_arrow.decode.pool import public_names
from tfstats_arrow.formats.hlo.text.syntax import STRING, numbers, text_of, unquoted

_METADATA = re.compile(rf"\b(\w++)=({STRING}|[^\s}}]+)")
_WINDOW_FIELDS = {"size": "size", "stride": "stride", "lhs_dilate": "base_dilation", "rhs_dilate": "window_dilation"}
_MESH = re.compile(r"\{?mesh\[([^\]]*)\]")
_DEVICE_IDS = re.compile(r"device_ids=\((?:\[([\d, ]*)\](?:T\(([\d, ]*)\))?|([\d, ]*))\)")
_INNERMOST = re.compile(r"\{([^{}]++)\}")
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
    _on_mesh(named.mesh, named.dim_shardings.add().axes, mesh, re.sub(r"replicated=\{[^}]*\}|metadata=.*", "", rest))


def _on_mesh(mesh: Any, chosen: Any, axes: str, rest: str) -> None:
    """Fill in a mesh from its axes. The rest of the text can give its devices, and names the `chosen` axes."""
    names = [mesh.axes.add(name=name, size=int(size)).name for name, size, _, _ in _AXIS.findall(axes)]
    if ids := _DEVICE_IDS.search(rest):
        mesh.iota_transform.reshape_dims.extend(numbers(ids[1] or ""))
        mesh.iota_transform.transpose_perm.extend(numbers(ids[2] or ""))
        mesh.device_ids.extend(numbers(ids[3] or ""))
    for name, _, before, size in _AXIS.findall(rest):
        axis = chosen.add(mesh_axis_index=names.index(name))
        if size:
            axis.sub_axis_info.pre_size, axis.sub_axis_info.size = int(before), int(size)


def _replica_groups(instruction: Any, value: str) -> None:
    """Fill in groups such as `{{0,2},{1,3}}`, `[2,2]<=[2,2]T(1,0)` or `mesh['a'=2,'b'=2] {'a'}`."""
    if mesh := _MESH.match(value):
        groups = instruction.mesh_axes_replica_group_list
        _on_mesh(groups.mesh, groups.axes, mesh[1], value[mesh.end() :])
    elif "<=" in value:
        iota, (counts, dims, order) = instruction.iota_collective_device_list, [*re.split("<=|T", value), ""][:3]
        iota.num_replica_groups, iota.num_devices_per_group = numbers(counts)
        iota.iota_reshape_dims.extend(numbers(dims))
        iota.iota_transpose_perm.extend(numbers(order))
    else:
        for group in _INNERMOST.findall(value):
            instruction.collective_device_list.replica_groups.add(replica_ids=numbers(group))


def _source_target_pairs(instruction: Any, value: str) -> None:
    for source, target in map(numbers, _INNERMOST.findall(value)):
        instruction.source_target_pairs.add(source=source, target=target)


def _frontend_attributes(instruction: Any, value: str) -> None:
    if 'is_spmd_generated="true"' in value:
        instruction.frontend_attributes.map["is_spmd_generated"] = "true"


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
    "replica_groups": _replica_groups,
    "source_target_pairs": _source_target_pairs,
    "frontend_attributes": _frontend_attributes,
    "use_global_device_ids": _one("use_global_device_ids", "true".__eq__),
    "kind": _one("fusion_kind", str),
    "index": _one("tuple_index", int),
    "custom_call_target": _one("custom_call_target", text_of),
    "backend_config": _one("backend_config", unquoted),
    **{field: _one(field, int) for field in ("feature_group_count", "batch_group_count", "channel_id")},
    **{field: _several(field) for field in ("dimensions", "fft_length")},
    **{
        f"{side}_{role}_dims": _of_dot(f"{side}_{role}_dimensions")
        for side in ("lhs", "rhs")
        for role in ("contracting", "batch")
    },
}
