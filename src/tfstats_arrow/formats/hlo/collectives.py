"""Describes a program's collectives: what each moves, between which devices, and who asked for it."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.hlo import meshes
from tfstats_arrow.formats.hlo.configs import setting
from tfstats_arrow.formats.hlo.meshes import Groups, Mesh
from tfstats_arrow.formats.hlo.module import Module
from tfstats_arrow.formats.hlo.opcodes import COLLECTIVES, ENDS

# The names of JAX's collectives, as they end an `op_name`, and TensorFlow's op types. Combined ones are `(a:b)`.
_WRITTEN = re.compile(
    r"(^|[/(:])(unreduced_)?(p(sum|max|min|permute|broadcast)|all_gather|reduce_scatter|(ragged_)?all_to_all)"
    r"(2|_invariant|_scatter|_reduced)?(\[.*\])?(\)?$|:)"
    r"|^(Collective|CrossReplicaSum|AllToAll|(Xla|DTensor)(All|ReduceScatter))"
)
_MARK = "is_spmd_generated"
_LISTS = {
    "collective_device_list": "CollectiveDeviceListProto",
    "iota_collective_device_list": "IotaReplicaGroupListProto",
    "mesh_axes_replica_group_list": "MeshAxesReplicaGroupListProto",
}
_REPEATED = ("replica_groups", "source_target_pairs")
_NUMBERS_PARTITIONS = ("all-to-all", "ragged-all-to-all", "collective-permute", "collective-broadcast")
_UNREADABLE = (ValueError, IndexError, OverflowError, MalformedError)


def collective_rows(module: Module) -> Vector:
    """Return the rows of a program's collectives. One that runs in the background has only the row of its start."""
    rows = module.with_opcode(*COLLECTIVES)
    if not len(rows):
        return rows
    # A TPU repeats such a collective in each fusion that it overlaps, and in the one that ends it.
    repeats = np.char.startswith(module.computations.text("name").to_pylist(), "async_collective_fusion")
    repeats[module.computation[module.matches("custom_call_target", "^AsyncCollectiveDone$")]] = True
    found: Vector = rows[~repeats[module.computation[rows]]]
    return found


class Collectives:
    """The collectives of one program. `meshes_beside` is asked for the user's meshes if the program names none."""

    def __init__(self, module: Module, rows: Vector, outer: Vector, meshes_beside: Callable[[], set[Mesh]]) -> None:
        self._module, self._rows, self._meshes_beside = module, rows.tolist(), meshes_beside
        self._outer = outer  # for each row, the instruction under whose name it runs
        assignment = "hlo_module.device_assignment."
        self._replicas, self._partitions = (
            max(int(module.proto[assignment + field][0]), 1) for field in ("replica_count", "computation_count")
        )
        ids = module.proto.entries(assignment + "computation_devices").entries("replica_device_ids")[""]
        is_whole = len(ids) == self._replicas * self._partitions
        # For each position in the mesh, which device that is, counted in the order of their ids.
        self._devices = np.argsort(np.argsort(ids.reshape(self._partitions, -1).T.ravel())) if is_whole else None
        self._listed = {field: module.rows.entries(field) for field in _REPEATED}
        self._described: dict[tuple[Any, ...], dict[str, Any]] = {}

    def records(self) -> list[dict[str, Any]]:
        module, records = self._module, []
        for row, outer in zip(self._rows, self._outer.tolist(), strict=True):
            opcode = module.text_at("opcode", row).removesuffix("-start")
            payload = self._payload(row, opcode)
            records.append(
                {
                    "name": module.text_at("name", outer),
                    "opcode": opcode,
                    "payload_bytes": int(payload) if 0 <= payload < 2**63 else None,
                    **self._place(row, opcode),
                    "is_inserted": self._is_inserted(row, outer),
                    "done_name": self._done_names.get(outer),
                }
            )
        return records

    def _payload(self, row: int, opcode: str) -> float:
        module = self._module
        result, operands = module.shape_at(row), module.operands.of(row)
        if opcode == "all-gather":  # a start gives its operands again, and then its result
            is_start = module.text_at("opcode", row) != opcode and len(result.members) > 1
            return (result.members[1] if is_start else result).whole_size
        if opcode == "ragged-all-to-all" or (opcode == "collective-permute" and len(operands) == 4):
            operands = operands[:1]  # the others are the output's buffer, and offsets
        return float(module.whole_size[operands].sum())

    def _is_inserted(self, row: int, outer: int) -> bool | None:
        module = self._module
        for each in {row, outer}:
            marks = module.parsed("frontend_attributes", "FrontendAttributes", each).map
            if marks.get(_MARK) == "true" or setting(module, each, "collective_backend_config", _MARK):
                return True
        names = (module.text_at(f"metadata.{field}", each) for field in ("op_name", "op_type") for each in (row, outer))
        return not any(map(_WRITTEN.search, names)) if self._has_names else None

    @cached_property
    def _has_names(self) -> bool:
        return any(self._module.words("metadata.op_name"))

    @cached_property
    def _done_names(self) -> dict[int, str]:
        """Return the name of the instruction that ends each start."""
        module, names = self._module, {}
        for done in module.with_opcode(*ENDS).tolist():
            start, seen = done, set()
            while start not in seen and module.text_at("opcode", start) in (*ENDS, "async-update"):
                seen.add(start)
                start = next(iter(module.operands.of(start)), start)
            names[start] = module.text_at("name", done)
        return names

    def _place(self, row: int, opcode: str) -> dict[str, Any]:
        """Return the columns that say where a collective runs. They are NULL if its groups make no sense."""
        module = self._module
        has_channel, is_global = (bool(module.rows[field][row]) for field in ("channel_id", "use_global_device_ids"))
        numbering = opcode in _NUMBERS_PARTITIONS, has_channel, is_global
        key = (
            numbering,
            *(module.text_at(field, row) for field in _LISTS),
            *(tuple(self._entries(field, row)) for field in _REPEATED),
        )
        if key not in self._described:
            try:
                self._described[key] = self._describe(self._as_positions(self._written_groups(row), *numbering))
            except _UNREADABLE:
                self._described[key] = {}
        return self._described[key]

    def _entries(self, field: str, row: int) -> list[bytes]:
        entries = self._listed[field]
        found: list[bytes] = entries.text()[entries.offsets[row] : entries.offsets[row + 1]].to_pylist()
        return found

    def _written_groups(self, row: int) -> Groups:
        listed, iota, on_mesh = (self._module.parsed(field, message, row) for field, message in _LISTS.items())
        if pairs := [parse("SourceTarget", each) for each in self._entries("source_target_pairs", row)]:
            return meshes.linked_groups((pair.source, pair.target) for pair in pairs)
        if on_mesh.mesh.axes:
            return meshes.mesh_groups(on_mesh)
        for each in (iota, listed.iota_replica_group_list):
            if each.iota_reshape_dims:
                return meshes.iota_groups(each)
        plain = listed.replica_groups or [parse("ReplicaGroup", each) for each in self._entries("replica_groups", row)]
        return [list(group.replica_ids) for group in plain if group.replica_ids]

    def _as_positions(self, groups: Groups, numbers_partitions: bool, has_channel: bool, is_global: bool) -> Groups:
        """Return groups with each id as a position among all devices. It may be written as a replica or partition."""
        if self._replicas * self._partitions > meshes.MOST_DEVICES:
            raise ValueError("too many devices")
        count = self._partitions
        replicas, partitions = range(self._replicas), range(count)
        if is_global:
            return groups or [list(range(len(replicas) * count))]
        if has_channel and numbers_partitions:
            return [[r * count + p for p in group] for r in replicas for group in groups or [list(partitions)]]
        groups = groups or [list(replicas)]
        if has_channel:
            return [[r * count + p for r in group for p in partitions] for group in groups]
        return [[r * count + p for r in group] for group in groups for p in partitions]

    def _describe(self, groups: Groups) -> dict[str, Any]:
        if not all(0 <= position < meshes.MOST_DEVICES for group in groups for position in group):
            raise ValueError("no such device")
        answers = {tuple(axes) for mesh in self._meshes if (axes := mesh.axes_of(groups)) is not None}
        return {
            "group_size": max(map(len, groups)),
            "num_groups": len(groups),
            "groups": groups if self._devices is None else [self._devices[group].tolist() for group in groups],
            "mesh_axes": list(answers.pop()) if len(answers) == 1 else None,
        }

    @cached_property
    def _meshes(self) -> set[Mesh]:
        module, field = self._module, "mesh_axes_replica_group_list"
        listed = module.proto.entries("hlo_module.spmd_parameters_shardings").text().to_pylist()
        try:
            protos = [parse("OpSharding", each).named_sharding.mesh for each in {*listed, *module.words("sharding")}]
            protos += [parse(_LISTS[field], each).mesh for each in module.words(field)]
            return meshes.users_meshes(protos) or self._meshes_beside()
        except _UNREADABLE:
            return set()
