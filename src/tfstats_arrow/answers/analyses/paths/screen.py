"""This module makes the tables that `tfstats critical-path` prints."""

import warnings

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.answers.analyses.paths.lanes import median_steps, span_notes
from tfstats_arrow.answers.analyses.paths.schedule import schedules, what_if
from tfstats_arrow.answers.blocks.model import Block, Notes, ShownTable
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import InputWarning

_SHOWN = 20
_WAITS = (
    "Most of this path is waiting. Its ops had their inputs, but were not yet launched or given a free thread;"
    " or the time went outside the traced ops."
)
_MEASURED = (
    "This cost graph is a measurement: each cost is the node's longest execution so far. It is no prediction, and"
    " comparing it with its own trace is circular."
)


def on_screen(db: Engine, show: str, answer: pa.Table, speedup: float) -> list[Block]:
    """Return the blocks for each run's median step, or its last cost graph. `answer` has the rows of all of them."""
    if show == "costs":
        last = answer.group_by("run", use_threads=False).aggregate([("cost_graph_id", "max")])["cost_graph_id_max"]
        return [part for graph in last.to_pylist() for part in _costs(_rows(answer, "cost_graph_id", graph))]
    blocks: list[Block] = []
    for step in median_steps(db, "step_id IN (FROM answered)", answered=answer.select(["step_id"])):
        where, rows = _place(step), _rows(answer, "step_id", step["step_id"])
        if show == "path":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", InputWarning)  # finding the path gave the same warnings
                faster = what_if(schedules(db, None, None, step["step_id"]), None, None, speedup).to_pylist()
            notes = span_notes(step)
            if not notes and 2 * sum(row["wait_ns"] for row in rows) > step["span_ns"]:
                notes = [_WAITS]
            blocks += [_path(where, rows), _what_if("This step", faster, speedup), Notes("Note", notes)]
        elif show == "slack":
            rows.sort(key=lambda row: -row["dur_ns"])
            blocks.append(_table(f"{where}: the longest nodes", rows, "device", "name", "op", "dur_ns", "slack_ns"))
        else:
            blocks.append(_what_if(where, rows, speedup))
    return blocks


def _place(step: Record) -> str:
    number = "" if step["step"] is None else f"step {step['step']}, "
    median = f", the median of {step['steps']:,}" if step["steps"] > 1 else ""
    return f"{step['run']}, {number}step_id {step['step_id']} ({duration(step['dur_ns'])}{median})"


def _rows(answer: pa.Table, key: str, wanted: int) -> list[Record]:
    rows: list[Record] = answer.filter(pc.equal(answer[key], wanted)).to_pylist()
    return rows


def _table(title: str, rows: list[Record], *columns: str) -> ShownTable:
    return ShownTable(title, columns, [[row[column] for column in columns] for row in rows], limit=_SHOWN)


def _longest(rows: list[Record], *times: str) -> tuple[str, list[Record]]:
    longest = sorted(rows, key=lambda row: -sum(row[time] or 0 for time in times))[:_SHOWN]
    said = f"; the {_SHOWN} longest of {counted(len(rows), 'row')}" if len(rows) > _SHOWN else ""
    return said, sorted(longest, key=lambda row: row["position"])


def _path(where: str, rows: list[Record]) -> ShownTable:
    worked, waited = (duration(sum(row[time] for row in rows)) for time in ("dur_ns", "wait_ns"))
    said, rows = _longest(rows, "dur_ns", "wait_ns")
    rows = [{**row, "op": row["kind"] if row["kind"] in ("copy", "transfer") else row["op"]} for row in rows]
    title = f"{where}: {worked} of work and {waited} of waits{said}"
    return _table(title, rows, "position", "device", "name", "op", "wait_ns", "dur_ns")


def _what_if(where: str, rows: list[Record], speedup: float) -> ShownTable:
    title = f"{where} with ops {speedup:g} times as fast: replayed with its waits, and at best with none"
    return _table(title, rows, "op", "name", "calls", "on_path_ns", "replayed_ns", "best_ns")


def _costs(rows: list[Record]) -> list[Block]:
    last = rows[-1]
    said, rows = _longest(rows, "compute_cost_ns")
    title = f"{last['run']}, cost graph {last['cost_graph_id']}: the longest path costs {duration(last['finish_ns'])}"
    path = _table(title + said, rows, "position", "device", "name", "compute_cost_ns")
    return [path, Notes("Note", [_MEASURED] if last["is_measured"] else [])]
