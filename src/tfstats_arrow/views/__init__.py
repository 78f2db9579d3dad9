"""This package has the SQL that several analyses use, by topic, and the Python that answers such shared questions.

Each .sql file begins with a line `-- uses:` that names the files which it builds on. `make lint` holds it to that.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from tfstats_arrow.engine.batches import in_batches
from tfstats_arrow.engine.definitions import parse, sql_beside
from tfstats_arrow.engine.engine import Engine, Library
from tfstats_arrow.views import advice, breakdown, logs, profiles, step_kinds, trend, wall_clock


def from_pages(view: str, db: Engine) -> Iterator[pa.Table]:
    """Yield a view's rows as a page works them out, with each view below it computed once.

    In a single query DuckDB would plan each of those again at every mention, which takes many seconds.
    """
    return (batch.db.scoped(for_page=True).arrow(f"FROM {view}") for batch in in_batches(db))


_SLOW_TO_PLAN = ("step_breakdown", "wall_clock", "bottlenecks", "collectives", "host_clocks", "device_lags")
SQL = advice.SQL + profiles.SQL + sql_beside(__file__)
LIBRARY = Library(
    definitions={found.name: found for found in parse(SQL)},
    computed={"shared_run_trend": trend.trend, "shared_logs": logs.judged, "shared_step_kinds": step_kinds.kinds},
    prepared={"shared_cuts": breakdown.cuts, "_shares": wall_clock.shares},
    streamed={
        **{view: partial(from_pages, view) for view in _SLOW_TO_PLAN},
        **{view: partial(logs.rows_of, view) for view in logs.VIEWS},
        "run_changes": trend.changes,
    },
    rollups=("_run_steps", "_run_peaks", "_run_walls", "shared_run_accounts", "_run_samples"),
    reused=(
        *("shared_whole_steps", "shared_profile_steps", "shared_timed_steps", "shared_steady_steps"),
        *("shared_run_times", "shared_pipeline_nodes", "shared_compiling", "shared_waiting_ops", "shared_device_steps"),
        *("shared_roles", "_unclaimed_names", "shared_known_events", "shared_loop_threads", "shared_places"),
        *("shared_launches", "shared_loop_states", "_timelines", "_lines", "shared_profile_windows", "_windows"),
        *("shared_spans", "shared_cuts", "shared_lanes", "_op_places", "_wall_places", "_shares", "bottlenecks"),
        *("shared_frameworks", "step_breakdown", "flops", "node_totals", "memory_peaks", "shared_largest_programs"),
        *("_exchanges", "_meetings", "host_clocks", "collectives", "device_lags"),
        *("shared_ranked_tags", "shared_run_hparams", "shared_trial_runs"),
    ),
)
