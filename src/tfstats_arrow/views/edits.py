"""This module finds what was edited in each part of a program, from the ops that ran and not from their times."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.accounts import NAMES, By, Difference, Entry, Key

_RAN = """
    WITH by_step AS (
        SELECT if(source_line IS NULL, NULL, run) AS run, 'compute' AS cause, reason, function, source_file,
               source_line, true AS is_op, {name} AS name, op, place, step_id, count(*) AS calls,
               sum(flops) AS flops, sum(accessed_bytes) AS accessed_bytes
        FROM (SELECT node_id, step_id, run, device, name, op FROM ops SEMI JOIN chosen USING (step_id))
        LEFT JOIN (SELECT * EXCLUDE (name, op) FROM shared_op_places) USING (node_id)
        LEFT JOIN shared_compiled_costs USING (node_id) LEFT JOIN shared_device_places USING (step_id, device)
        GROUP BY ALL)
    SELECT * EXCLUDE (step_id, calls, flops, accessed_bytes), median(calls), median(flops)::DOUBLE,
           median(accessed_bytes)::DOUBLE
    FROM by_step GROUP BY ALL"""
# Seeds and the names of functions hold counters, which an edit elsewhere changes.
_SETTINGS = r"""
    WITH ran AS MATERIALIZED (SELECT node_id, run, name FROM ops SEMI JOIN chosen USING (step_id)),
    tensors AS (
        SELECT node_id, 'output ' || slot AS setting, shape FROM outputs
        UNION ALL SELECT node_id, 'input ' || slot, shape FROM inputs),
    settings AS (
        SELECT name, setting, 'shape' AS kind, shape::VARCHAR AS value
        FROM (SELECT DISTINCT name, setting, shape FROM tensors JOIN ran USING (node_id) WHERE shape IS NOT NULL)
        UNION
        SELECT name, allocator, 'size', total_bytes::VARCHAR
        FROM (SELECT DISTINCT name, allocator, total_bytes FROM allocations JOIN ran USING (node_id))
        WHERE total_bytes > 0
        UNION
        SELECT name, key, 'attribute', text FROM (FROM graph_nodes SEMI JOIN ran USING (run, name))
        JOIN graph_attrs USING (graph_node_id)
        WHERE type NOT LIKE '%func%' AND NOT regexp_matches(key, '^(_|seed|shared_name|token)') AND text IS NOT NULL)
    SELECT name, setting, kind, list_sort(list(value)) AS "values" FROM settings GROUP BY ALL"""
# A shape can vary from step to step, and a name can stand in several graphs. So a setting has changed only if the two
# sides have no value in common. Allocating the same size shows the same work, but another size may be mere scratch.
_CHANGED_SETTINGS = """
    SELECT name, bool_or(kind = 'shape' OR (kind = 'size' AND NOT differs)), bool_or(kind = 'shape' AND differs),
           list(concat_ws(' ', setting, old_value, 'to', new_value) ORDER BY kind, setting)
               FILTER (differs AND kind <> 'size')
    FROM (SELECT name, setting, kind, o.values[1] AS old_value, n.values[1] AS new_value,
                 NOT list_has_any(o.values, n.values) AS differs
          FROM old_settings o JOIN new_settings n USING (name, setting, kind))
    GROUP BY name"""
# By what share a count has to change. How XLA fuses the ops around a line moves a few of them in or out.
_LEAST_WORK_CHANGE = 0.1
_MOST_KINDS = 3
_EXCHANGES = re.compile("all-|collective|reduce-scatter|send|recv|feed")  # these ops wait for others


class Steps(NamedTuple):
    """Some steps of a database."""

    db: Engine
    chosen: pa.Table  # with the column `step_id`


@dataclass
class _Ran:
    """What ran in one part on one side, in a usual step."""

    ops: set[str] = field(default_factory=set)
    devices: set[str] = field(default_factory=set)
    calls: float = 0
    is_counted: bool = True  # whether every op's work is known
    work: dict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class Edit:
    """How a part's code differs between two sides."""

    is_added: bool = False
    is_removed: bool = False
    is_moved: bool = False  # to another device
    is_reshaped: bool = False
    is_measured: bool = False  # whether shapes, sizes or counts of work were there to compare
    is_identical: bool = False  # whether XLA compiled it to the very same work, which does not depend on the host
    details: list[str] = field(default_factory=list)
    calls: str | None = None  # how its number of calls changed, which may be the data's doing

    @property
    def has_changed(self) -> bool:
        return bool(self.details or self.calls) or self.is_added or self.is_removed

    def in_words(self, subject: str) -> str | None:
        if subject == "line" and (self.is_added or self.is_removed):
            return (
                f"now runs {''.join(self.details)}"
                if self.is_added
                else "the new run has no line like this one of the baseline"
            )
        return "; ".join(filter(None, [*self.details, self.calls])) or None


def edits(difference: Difference, old: Steps, new: Steps, by: By) -> dict[Key, Edit]:
    """Return an Edit for each part in which an op ran, even if that took none of the wall clock."""
    before, after = (_what_ran(difference, number, side, by) for number, side in enumerate((old, new)))
    found = {key: _edit(key[0], before.get(key), after.get(key)) for key in before | after if key[0] != "activity"}
    if by in ("line", "node"):
        tables = {"old_settings": old.db.arrow(_SETTINGS, chosen=old.chosen)}
        tables["new_settings"] = new.db.arrow(_SETTINGS, chosen=new.chosen)
        for name, has_shapes, is_reshaped, details in new.db.rows(_CHANGED_SETTINGS, **tables):
            if edit := found.get(("node", name)):
                edit.is_measured, edit.is_reshaped = edit.is_measured or has_shapes, is_reshaped
                edit.details += details or []
    return found


def _what_ran(difference: Difference, number: int, side: Steps, by: By) -> dict[Key, _Ran]:
    found: dict[Key, _Ran] = defaultdict(_Ran)
    for *columns, device, calls, flops, size in side.db.rows(_RAN.format(name=NAMES[by]), chosen=side.chosen):
        entry = Entry(*columns)
        key = difference.key(number, entry)
        ran = found[key]
        ran.ops.update(filter(None, [entry.kind if key[0] == "line" else entry.op] if by != "layer" else []))
        ran.devices.update(filter(None, [device]))
        ran.calls += calls
        ran.is_counted &= size is not None and entry.reason != "host_callback" and not _EXCHANGES.search(entry.op or "")
        for measure, amount in (("FLOPs", flops), ("bytes", size)):
            if amount is not None:
                ran.work[measure] += amount
    return found


def _edit(subject: str, old: _Ran | None, new: _Ran | None) -> Edit:
    if not old or not new:
        ran = old or new or _Ran()
        return Edit(
            is_added=not old, is_removed=not new, details=[_listed(ran.ops)] if ran.ops and subject != "op" else []
        )
    edit = Edit(is_moved=old.devices != new.devices, is_measured=bool(old.work and new.work))
    edit.is_identical = old.is_counted and new.is_counted and (old.work, old.devices) == (new.work, new.devices)
    work = list(_work_changes(old, new))
    if subject == "line":
        edit.details += [f"now runs {_listed(new.ops - old.ops)}"] if work and new.ops - old.ops else []
    elif old.ops and new.ops and old.ops != new.ops:
        edit.details.append(f"{_listed(old.ops)} to {_listed(new.ops)}")
    if edit.is_moved:
        edit.details.append(f"{_listed(old.devices)} to {_listed(new.devices)}")
    edit.details += work
    if old.calls != new.calls and subject != "line":
        edit.calls = f"{old.calls:,g} to {new.calls:,g} calls a step"
    return edit


def _work_changes(old: _Ran, new: _Ran) -> Iterator[str]:
    for measure in sorted(old.work.keys() & new.work.keys()):
        before, after = old.work[measure], new.work[measure]
        if abs(after - before) > _LEAST_WORK_CHANGE * min(before, after):
            yield (
                f"{measure} x{after / before:,.2f}" if before and after else f"{measure} {before:,.0f} to {after:,.0f}"
            )


def _listed(names: set[str]) -> str:
    ordered: Sequence[str] = sorted(names)
    return ", ".join(ordered[:_MOST_KINDS]) + (
        f" and {len(ordered) - _MOST_KINDS} more" if len(ordered) > _MOST_KINDS else ""
    )
