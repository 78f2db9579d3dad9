"""Works out which devices take part in a collective together, and along which axes of the user's mesh they lie."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector

MOST_DEVICES = 1 << 20
Groups = list[list[int]]
_MADE_UP = re.compile(r"axis_\d+")
_MESH = re.compile(rb"mesh<?\[([^\]]{1,4000})\]")  # as Shardy writes it, or as XLA does
_AXIS = re.compile(r"""["']([^"'\\]*)\\?["']=(\d{1,9})""")


class Mesh(NamedTuple):
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    ids: tuple[int, ...] = ()  # of its devices, row by row, unless they count from 0

    def axes_of(self, groups: Groups) -> list[str] | None:
        """Return the axes along which the members of a group differ, or None if the groups are not on this mesh."""
        members = np.concatenate(groups)
        if members.max() >= math.prod(self.sizes):
            return None
        firsts = np.repeat([group[0] for group in groups], [len(group) for group in groups])
        place = np.argsort(self.ids) if self.ids else np.arange(math.prod(self.sizes))
        own, first = (np.unravel_index(place[ids], self.sizes) for ids in (members, firsts))
        return [name for name, a, b in zip(self.names, own, first, strict=True) if (a != b).any()]


def users_meshes(protos: Iterable[Any]) -> set[Mesh]:
    """Return those of some MeshProtos that have the user's names. The compiler makes up others of its own."""
    return {mesh_of(proto) for proto in protos if _is_users([axis.name for axis in proto.axes])}


def _is_users(names: Sequence[str]) -> bool:
    return bool(names) and not any(map(_MADE_UP.fullmatch, names))


def meshes_in(dumped: bytes) -> set[Mesh]:
    """Return the meshes that a program lists before it is optimised, as text or as a proto."""
    listed = (_AXIS.findall(axes.decode(errors="replace")) for axes in set(_MESH.findall(dumped)))
    meshes = (Mesh(tuple(name for name, _ in axes), tuple(int(size) for _, size in axes)) for axes in listed)
    return {mesh for mesh in meshes if math.prod(mesh.sizes) <= MOST_DEVICES and _is_users(mesh.names)}


def mesh_of(proto: Any) -> Mesh:
    sizes, iota = tuple(axis.size for axis in proto.axes), proto.iota_transform
    ids = _iota(iota.reshape_dims, iota.transpose_perm).tolist() if iota.reshape_dims else proto.device_ids
    if len(_iota(sizes)) != len(ids) and ids:
        raise ValueError("a mesh's devices do not fill it")
    return Mesh(tuple(axis.name for axis in proto.axes), sizes, tuple(ids))


def _iota(dims: Sequence[int], order: Sequence[int] = ()) -> Vector:
    """Return the numbers from 0, after laying them out in these dimensions and transposing those."""
    if min(dims, default=1) < 1 or math.prod(dims) > MOST_DEVICES:
        raise ValueError("no such number of devices")
    return np.arange(math.prod(dims)).reshape(tuple(dims)).transpose(tuple(order or range(len(dims)))).ravel()


def iota_groups(proto: Any) -> Groups:
    ids = _iota(proto.iota_reshape_dims, proto.iota_transpose_perm)
    groups: Groups = ids.reshape(proto.num_replica_groups, proto.num_devices_per_group).tolist()
    return groups


def mesh_groups(proto: Any) -> Groups:
    """Return the groups whose members differ only along some axes of a mesh, or along parts of those."""
    mesh = mesh_of(proto.mesh)
    strides = [math.prod(mesh.sizes[axis + 1 :]) for axis in range(len(mesh.sizes))]
    places = firsts = _iota(mesh.sizes)
    for axis in proto.axes:
        whole, part = mesh.sizes[axis.mesh_axis_index], axis.sub_axis_info
        size = part.size or whole
        stride = strides[axis.mesh_axis_index] * (whole // (max(part.pre_size, 1) * size))
        if size < 1 or stride < 1:
            raise ValueError("no such part of an axis")
        firsts = firsts - places // stride % size * stride
    ids = np.array(mesh.ids) if mesh.ids else places
    groups: Groups = ids[np.argsort(firsts, kind="stable")].reshape(len(np.unique(firsts)), -1).tolist()
    return groups


def linked_groups(pairs: Iterable[tuple[int, int]]) -> Groups:
    """Return the rings and chains that a permutation's pairs of a source and a target form."""
    targets, groups = dict(pairs), []
    for device in [*sorted(targets.keys() - targets.values()), *sorted(targets)]:
        group = {device}
        while device in targets:
            group.add(device := targets.pop(device))
        if len(group) > 1:
            groups.append(sorted(group))
    return sorted(groups)
