"""This module makes a report's timeline: a typical step, the slowest, and those that show a finding."""

import warnings
from collections.abc import Iterator
from itertools import groupby

from tfstats_arrow.answers.analyses import bottleneck
from tfstats_arrow.answers.analyses.bottleneck import Bottleneck
from tfstats_arrow.answers.analyses.paths import host_lanes, lanes
from tfstats_arrow.answers.blocks.explorable import Spot, Timeline, packed_within
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.queries import equals, fill
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import InputWarning

_MOST_ROWS, _MOST_BYTES, _MOST_STEPS, _MOST_CHARS, _MOST_NAMED = 20_000, 300_000, 4, 400, 300
_SORTS = lanes.COLOURS | host_lanes.COLOURS
_SLOWEST = """
    SELECT step_id FROM counted_steps
    SEMI JOIN (SELECT DISTINCT step_id FROM nodes WHERE run = $run AND kind <> 'runtime') USING (step_id)
    SEMI JOIN (FROM steps WHERE dur_ns IS NOT NULL) USING (step_id)
    WHERE run = $run AND is_marked AND dur_ns > $typical_ns ORDER BY dur_ns DESC, step_id LIMIT 1"""
_ROWS = """
    SELECT step_id, device, kind, name, op, kernel, start_ns, dur_ns FROM nodes
    WHERE step_id IN ({ids}) AND NOT is_duplicate ORDER BY step_id, start_ns"""
# The highest and the last point of each stretch. Records whose clock is not the step's cannot share its axis.
_MEMORY = """
    WITH curve AS (
        SELECT concat_ws(' ', device, allocator) AS place, position, time_ns - $start AS at_ns, live_bytes,
               max(live_bytes) OVER (PARTITION BY device, allocator) AS peak_bytes,
               at_ns // ($length // 1500 + 1) AS bin
        FROM memory_curve
        WHERE step_id = $step_id AND live_bytes IS NOT NULL AND at_ns BETWEEN -1000 AND $length + 1000)
    SELECT place, at_ns, live_bytes FROM curve WINDOW stretch AS (PARTITION BY place, bin)
    QUALIFY dense_rank() OVER (ORDER BY peak_bytes DESC, place) <= 2 AND peak_bytes > 0
        AND position IN (max(position) OVER stretch, arg_max(position, (live_bytes, -position)) OVER stretch)
    ORDER BY peak_bytes DESC, place, position"""
# The steps that have some of a cost and can be drawn, each with the name that has the most. A first step comes last.
_COSTS = """
    SELECT step_id, arg_max(name, (ns, name)) AS name, sum(ns) AS ns
    FROM (SELECT step_id, name, sum(dur_ns) / count(DISTINCT device) AS ns FROM wall_clock
          WHERE is_main AND {where} GROUP BY ALL)
    SEMI JOIN (SELECT DISTINCT step_id FROM nodes WHERE {run} AND kind <> 'runtime') USING (step_id)
    GROUP BY step_id ORDER BY step_id = min(step_id) OVER (), sum(ns) DESC, step_id"""


class _Step:
    """One step's data as scripts/timeline.js takes it, with the marks that its boxes were made from."""

    def __init__(self, db: Engine, step: lanes.ChosenStep) -> None:
        self._db, self._step, self.row = db, step, step.row
        self.marks: list[Record] = []
        length = {"step_id": step.row["step_id"], "start": step.row["start_ns"], "length": step.row["span_ns"]}
        self.memory = [
            {"label": short(place, 40), "points": [point[1:] for point in curve]}
            for place, curve in groupby(db.rows(_MEMORY, length), lambda point: point[0])
        ]
        self.packed = packed_within(_MOST_BYTES, _MOST_ROWS, self._data)[0]

    def _data(self, most_rows: int) -> Record:
        layout = lanes.lay_out(self._db, self._step, most_rows)
        drawn = [*host_lanes.host_lanes(self._db, self.row, most_rows // 5), *layout.lanes]
        self.marks = [mark for lane in drawn for mark in lane.marks]
        kernels = {}
        if any(mark.get("kernel") for mark in self.marks):
            kernels = dict(
                self._db.rows("SELECT kernel, short_name FROM time_by_kernel WHERE run = ?", [self.row["run"]])
            )
        sorts = list(_SORTS)
        return {
            "note": " ".join([lanes.described(self.row, with_id=False), *layout.notes]),
            "begin": min([0, *(mark["from_ns"] for mark in self.marks)]),
            "end": max(self.row["span_ns"], 1, *(mark["to_ns"] for mark in self.marks)),
            "sorts": list(_SORTS.items()),
            "lanes": [
                {
                    "label": lane.label,
                    "levels": lane.levels,
                    "background": sorts.index(lanes.PATH_WAITS) if lane.is_path else None,
                    "boxes": [_box(mark, sorts.index(mark["sort"]), kernels) for mark in lane.marks],
                }
                for lane in drawn
            ],
            "memory": self.memory,
        }

    def _by_length(self) -> list[int]:
        """Return the numbers of the boxes, the longest first, without the path's copies of them."""
        numbers = (number for number, mark in enumerate(self.marks) if mark.get("kind") != "path")
        return sorted(numbers, key=lambda number: self.marks[number]["from_ns"] - self.marks[number]["to_ns"])

    def longest(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for number in self._by_length()[:_MOST_NAMED]:
            found.setdefault(self.marks[number]["name"] or "(unknown)", number)
        return found

    def box_of(self, row: Bottleneck, name: str | None) -> int | None:
        """Return the number of the box that best shows a cost, in which `name` has the most time."""
        is_computing = row.reason in ("op", "donation", "host_callback", "collective", "transfer", "launch")
        clues = [("name", name), ("name", row.place)]
        clues = [*(clues if is_computing else clues[::-1]), ("role", row.reason)]
        if row.reason == "compile":
            clues.reverse()
        if not is_computing:
            clues.append(("role", host_lanes.BETWEEN))
        numbers = self._by_length()
        return next((n for key, value in clues if value for n in numbers if self.marks[n].get(key) == value), None)


def _box(mark: Record, sort: int, kernels: dict[str, str]) -> list[object]:
    """Return a mark's start, length, level, sort, name and details. A kernel goes by its own name, not its node's."""
    name, details = lanes.name_of(mark, _MOST_CHARS), [mark["op"]]
    if mark.get("kernel") and mark["rows"] == 1:
        name, details = str(kernels.get(mark["kernel"], mark["kernel"])), [name, mark["op"], mark["kernel"]]
    if mark["rows"] == 1 and mark["total_ns"] > mark["to_ns"] - mark["from_ns"]:
        details.append("only its part in this step")
    told = [short(each, _MOST_CHARS) for each in dict.fromkeys(details) if each and each != name]
    return [mark["from_ns"], mark["to_ns"] - mark["from_ns"], mark["level"], sort, short(name, _MOST_CHARS), told]


def timeline(db: Engine, typical: lanes.ChosenStep) -> Timeline:
    run = typical.row["run"]
    steps = {"Whole profile" if typical.row["is_outside"] else "Typical step": _Step(db, typical)}
    if (step_id := db.value(_SLOWEST, {"run": run, "typical_ns": typical.row["dur_ns"]})) is not None:
        steps["Slowest step"] = _other_step(db, step_id)
    spots = list(_spots(db, run, steps))
    query = fill(_ROWS, ids=", ".join(str(step.row["step_id"]) for step in steps.values()))
    first = next(iter(steps.values()))
    return Timeline(
        {label: step.packed for label, step in steps.items()}, query, spots, first.longest(), bool(first.memory)
    )


def _other_step(db: Engine, step_id: int) -> _Step:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # the typical step gave the same warnings
        return _Step(db, lanes.median_step(db, None, None, step_id))


def _spots(db: Engine, run: str, steps: dict[str, _Step]) -> Iterator[Spot]:
    """Yield the place of each cost that may have a finding. Where none of the steps shows it, add one that does."""
    rows = [Bottleneck(*row) for row in db.rows("FROM bottlenecks WHERE run = ?", [run])]
    worthy = list(bottleneck.worth_a_finding(db, rows))
    for row in (row for row in rows if row in worthy or row.reason == "collective"):
        query = fill(_COSTS, where=_condition(row), run=equals("run", run))
        if not (costs := {step_id: (name, ns) for step_id, name, ns in db.rows(query)}):
            continue
        least = min(row.step_ns, max(ns for _, ns in costs.values())) / 2
        enough = [step_id for step_id, (_, ns) in costs.items() if ns >= least]
        if len(steps) < _MOST_STEPS and not any(step.row["step_id"] in enough for step in steps.values()):
            added = _other_step(db, enough[0])
            label = "Another step" if added.row["step"] is None else f"Step {added.row['step']}"
            steps[label + " " * (label in steps)] = added
        for number, step in enumerate(steps.values()):
            if (step_id := step.row["step_id"]) in enough:
                yield Spot(row.reason, row.dur_ns, number, step.box_of(row, costs[step_id][0]))
                break


def _condition(row: Bottleneck) -> str:
    """Return the condition that picks the rows of `wall_clock` at a bottleneck's main place."""
    conditions = [equals("run", row.run), equals("reason", row.reason)]
    if row.source_line and row.reason != "compile":
        conditions.append(equals("source_line", row.source_line))
    elif row.reason == "op":
        conditions.append(equals("layer_of(name)", row.layer) if row.layer else equals("name", row.name))
    return " AND ".join(conditions)
