"""Tells which of a program's arguments are donated, and on how many devices each is repeated."""

import math
from typing import Any

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.formats.hlo.module import Module
from tfstats_arrow.formats.rows.arrays import Maybe
from tfstats_arrow.formats.rows.output import Values


def argument_rows(module: Module) -> Vector:
    """Return the rows of the program's arguments, in their order."""
    rows = module.with_opcode("parameter")
    rows = rows[module.computation[rows] == module.entry]
    found: Vector = rows[np.argsort(module.rows["parameter_number"][rows], kind="stable")]
    return found


def argument_columns(module: Module) -> dict[str, Values]:
    rows, numbers = argument_rows(module), module.rows["parameter_number"]
    lists = (module.proto.entries(f"hlo_module.{field}.entries") for field in ("input_output_alias", "buffer_donor"))
    donated = np.concatenate([entries["parameter_number"] for entries in lists])
    is_argument, copies = np.zeros(len(module), bool), np.zeros(len(module), np.int64)
    is_argument[rows] = True
    devices = int(module.proto["hlo_module.device_assignment.computation_count"][0])
    if devices > 1:
        # An optimised program has the shardings in this list. Before that, they are on the arguments.
        listed = module.proto.entries("hlo_module.spmd_parameters_shardings").text().to_pylist()
        has_own, shardings = module.rows.chose("sharding"), module.rows.text("sharding")
        own = [shardings[row].as_py() if has_own[row] else None for row in rows.tolist()]
        written = listed if len(listed) == len(rows) else own
        known = {each: _copies(parse("OpSharding", each), devices) for each in set(written) if each is not None}
        copies[rows] = [known.get(each, 0) for each in written]
    return {"is_donated": Maybe(np.isin(numbers, donated), is_argument), "num_copies": Maybe(copies, copies > 0)}


def _copies(sharding: Any, devices: int) -> int:
    """Return on how many devices each part of an array lies, or 0 if the sharding does not tell."""
    if sharding.HasField("named_sharding"):
        named = sharding.named_sharding
        split = [*(axis for dim in named.dim_shardings for axis in dim.axes), *named.manual_axes, *named.unreduced_axes]
        sizes = {number: axis.size for number, axis in enumerate(named.mesh.axes)}
        parts = math.prod(axis.sub_axis_info.size or sizes.get(axis.mesh_axis_index, 0) for axis in split)
    elif sharding.type == sharding.OTHER:
        kinds = [sharding.REPLICATED] if sharding.replicate_on_last_tile_dim else sharding.last_tile_dims
        tiles = sharding.tile_assignment_dimensions
        repeats = math.prod(
            size for size, kind in zip(tiles[::-1], kinds[::-1], strict=False) if kind == sharding.REPLICATED
        )
        parts = math.prod(tiles) // repeats if repeats else 0
    else:
        parts = {sharding.REPLICATED: 1, sharding.TUPLE: 0, sharding.UNKNOWN: 0}.get(sharding.type, devices)
    return int(devices // parts) if parts > 0 else 0
