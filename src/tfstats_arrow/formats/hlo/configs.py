"""Reads the JSON config that a backend attaches to an instruction."""

import json
from typing import Any

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.hlo.module import Module, for_distinct

_FIELDS = ("backend_config", "backend_config_payload.value", "backend_config_payload.id")


def config_keys(module: Module, rows: Vector) -> list[Vector]:
    """Return columns in which instructions agree if they have the same config."""
    return [module.rows[field][rows] for field in _FIELDS] + [module.rows.chose(_FIELDS[2])[rows].astype(np.int8)]


def config_of(module: Module, row: int) -> bytes:
    rows = module.rows
    written: bytes = rows.text(_FIELDS[0])[row].as_py() or rows.text(_FIELDS[1])[row].as_py()
    payloads, place = module.proto.entries("hlo_module.payloads"), rows[_FIELDS[2]][row]
    if not written and 0 <= place < len(payloads) and rows.chose(_FIELDS[2])[row]:
        written = payloads.text()[place].as_py()
    return written


def setting(module: Module, row: int, *path: str) -> Any:
    """Return the value at `path` in an instruction's config, or None. Numbers can be strings."""
    try:
        value = json.loads(config_of(module, row))
    except (ValueError, RecursionError):  # a backend may write anything here
        return None
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def trip_counts(module: Module) -> Vector:
    """Return the number of trips of each loop for which XLA knows it, and NaN for any other instruction."""

    def trips(row: int) -> float:
        known = setting(module, row, "known_trip_count")
        count = str(known.get("n", 0)) if isinstance(known, dict) else ""
        return float(count) if count.isdecimal() else np.nan

    counts, loops = np.full(len(module), np.nan), module.with_opcode("while")
    counts[loops] = for_distinct(trips, loops, *config_keys(module, loops))
    return counts
