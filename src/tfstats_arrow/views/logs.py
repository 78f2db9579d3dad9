"""This module judges each run's log in one pass, and gives the rows of the views that come from that."""

import math
from collections.abc import Iterator

import pyarrow as pa

from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.schema.table import FLOAT, INT, TEXT
from tfstats_arrow.views.curves import Logged, kept_values, logged_runs, median
from tfstats_arrow.views.log_speed import restarts_of, speed_of
from tfstats_arrow.views.loss_events import event_of

VIEWS = ("log_speeds", "restarts", "shared_earlier_trainings")
_EVENT = pa.struct(
    {"run": TEXT, "tag": TEXT, "kind": TEXT}
    | dict.fromkeys(("source_id", "step", "end_step", "before_step", "num_spikes"), INT)
    | dict.fromkeys(("before_value", "worst_value"), FLOAT)
)


def judged(db: Engine) -> pa.Table:
    """Return a row for each run that logs a curve, with lists of its `events` and of its rows in the `VIEWS`."""
    rows = []
    for logged in logged_runs(db):
        restarts = list(restarts_of(logged))
        speed = speed_of(logged, restarts)
        event = event_of(logged)
        final = _final_loss(logged)
        lists = {"log_speeds": [speed] if speed else [], "restarts": restarts, "events": [event] if event else []}
        unitless = None if speed or logged.tags["unit_ns"] else logged.tags["time"]
        own = {"run": logged.tags["run"], "hashes": logged.tags["hashes"], "final_loss": final}
        earlier = [{"run": logged.tags["run"], "source_id": source_id} for source_id in logged.earlier_files]
        rows.append(own | lists | {"unitless_tag": unitless, "shared_earlier_trainings": earlier})
    views = {name: pa.list_(pa.struct(db.library.definitions[name].schema)) for name in VIEWS}
    columns = {"run": TEXT, "hashes": pa.list_(pa.uint64()), "final_loss": FLOAT, "unitless_tag": TEXT}
    return pa.Table.from_pylist(rows, pa.schema(columns | views | {"events": pa.list_(_EVENT)}))


def _final_loss(logged: Logged) -> float | None:
    """Return the median of the last twentieth of a run's main loss, or its last value if that is not finite."""
    if not (jobs := logged.jobs("loss")):
        return None
    if not math.isfinite(last := float(jobs[-1].value[-1])):
        return last
    _, losses = kept_values(jobs)
    return median(losses[-max(len(losses) // 20, 1) :]) if len(losses) else None


def rows_of(name: str, db: Engine) -> Iterator[pa.Table]:
    """Yield the rows of one of the `VIEWS`, or the `events`."""
    yield pa.Table.from_struct_array(db.computed("shared_logs")[name].combine_chunks().flatten())


def records_of(name: str, db: Engine) -> list[Record]:
    return [record for rows in rows_of(name, db) for record in rows.to_pylist()] if db.has("FROM scalars") else []
