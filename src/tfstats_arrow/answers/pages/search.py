"""This module builds the index behind a report's search box."""

from collections import defaultdict

import pyarrow as pa

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.model import MOST_INDEX_ROWS, Index, ShownTable, rows_of
from tfstats_arrow.answers.blocks.queries import one_of
from tfstats_arrow.engine.engine import Engine, Record

_BY_DEVICE = [("run", "ascending"), ("device", "ascending")]


def index(db: Engine, runs: list[str], changes: pa.Table | None) -> Index | None:
    """Return the index of these runs, or of all if the list is empty. Return None if there is nothing to find."""
    condition = one_of("run", runs) if runs else "true"
    lists = {}
    for listed in (listed for analysis in ANALYSES for listed in analysis.searchable):
        if db.has(listed.applies) and (rows := db.arrow(listed.query.format(runs=condition))):
            lists[listed.title] = rows
    if not lists:
        return None
    if changes is not None and "Nodes" in lists:
        lists["Nodes"] = _with_changes(db, lists["Nodes"], changes)
    name_runs = db.has("SELECT 1 FROM sources HAVING count(DISTINCT run) > 1")
    has_one_device = "Nodes" in lists and len(lists["Nodes"]["device"].unique()) == 1
    unshown = ["full_name", *["run"] * (not name_runs), *["device"] * has_one_device]
    tables = [
        ShownTable(
            title,
            rows.column_names,
            rows_of(rows.slice(0, MOST_INDEX_ROWS)),
            unshown=unshown,
            totals={"rows": len(rows)},
            wholes={"kernel": "full_name"},
        )
        for title, rows in lists.items()
    ]
    has_others = runs and db.has(f"FROM nodes WHERE NOT ({condition})")
    notes = ["Timings can be searched for only the runs in the selector."] if has_others else []
    return Index(tables, _devices(lists["Nodes"], name_runs) if "Nodes" in lists else [], notes)


def _with_changes(db: Engine, nodes: pa.Table, changes: pa.Table) -> pa.Table:
    """Return the nodes with their verdict and change from a diff. A node compared in several series gets neither."""
    query = """
        SELECT n.* EXCLUDE (place), verdict, delta AS change_per_step_ns
        FROM numbered n LEFT JOIN (
            SELECT run, name, any_value(verdict) AS verdict, any_value(delta) AS delta FROM changes
            WHERE subject = 'node' GROUP BY run, name HAVING count(*) = 1) c
        ON c.name = n.name AND coalesce(c.run = n.run, true) ORDER BY place"""
    numbered = nodes.append_column("place", pa.array(range(len(nodes))))
    return db.arrow(query, numbered=numbered, changes=changes)


def _devices(nodes: pa.Table, name_runs: bool) -> list[Record]:
    """Return the roots of the tree of scopes: each device, with its time and the indices of its nodes."""
    rows = defaultdict(list)
    for number, node in enumerate(nodes.select(["run", "device"]).slice(0, MOST_INDEX_ROWS).to_pylist()):
        rows[node["run"], node["device"]].append(number)
    totals = nodes.group_by(["run", "device"], use_threads=False).aggregate([("total_ns", "sum")])
    return [
        {
            "label": f"{short(run, 60)}: {short(device, 60)}" if name_runs else short(device, 60),
            "ns": ns or 0,
            "rows": rows[run, device],
        }
        for run, device, ns in (total.values() for total in totals.sort_by(_BY_DEVICE).to_pylist())
    ]
