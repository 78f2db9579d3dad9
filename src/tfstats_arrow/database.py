"""The `Database` class: tables, SQL over them, and the analyses as methods."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import pyarrow as pa

from tfstats_arrow.answers.analyses import LIBRARY, VIEWS
from tfstats_arrow.answers.analyses.paths import costs, schedule
from tfstats_arrow.answers.pages import check
from tfstats_arrow.answers.pages.summary import Summary, summarise
from tfstats_arrow.answers.results import Result
from tfstats_arrow.engine import user_queries
from tfstats_arrow.engine.engine import Engine, Library
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.exporting.rollups import keep_rollups
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.reading.memory import MemoryStore
from tfstats_arrow.formats.tensors.constants import constant
from tfstats_arrow.formats.tensors.open_checkpoint import one_checkpoint
from tfstats_arrow.formats.tensors.values import Array
from tfstats_arrow.schema.frames import with_exact_integers
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store.stores import DatasetStore

if TYPE_CHECKING:
    from tfstats_arrow.answers.pages.report_file import Report

Class = TypeVar("Class", bound=type)
Span = float | tuple[float | None, float | None]


def with_tables(cls: Class) -> Class:
    """Give a class a property for each table and view, so that `db.ops?` explains the columns."""
    for name, table in TABLES.items():
        columns = {column: doc for column, (_, doc) in table.queried_columns.items()}
        setattr(cls, name, _property(name, table.doc, columns))
    for name, view in VIEWS.items():
        if not hasattr(cls, name):  # `findings` is a method
            setattr(cls, name, _property(name, view.doc, view.columns))
    return cls


def _property(name: str, doc: str, columns: dict[str, str]) -> property:
    def rows(self: Any) -> pa.Table:
        return self.__getattr__(name)

    rows.__doc__ = "\n".join([doc, "", *(f"{column}: {text}" for column, text in columns.items())])
    return property(rows)


@with_tables
class Database:
    """Tables, and SQL over them. Made by `read`, and safe to use from several threads.

    Each table and view is an attribute that gives a `pyarrow.Table`: `db.nodes`, `db.ops`.
    """

    def __init__(
        self,
        memory: MemoryStore | None,
        datasets: Sequence[DatasetStore],
        library: Library = LIBRARY,
        result: Result | None = None,
    ) -> None:
        self._result = result
        self._engine = Engine(memory, datasets, library)
        self._lock = threading.RLock()
        self._tables: dict[str, pa.Table] = {}
        self._connections = threading.local()

    def __getattr__(self, name: str) -> pa.Table:
        if name in VIEWS:
            return with_exact_integers(self._engine.arrow(f"FROM {name}"))
        if name not in TABLES:
            raise AttributeError(f"there is no table or view named {name!r}", name=name, obj=self)
        with self._lock:
            if name not in self._tables or name == "problems":  # deferred reading can add problems
                rows = TABLES[name].as_queried(self._batches)
                rows = rows.unify_dictionaries() if len(rows) else rows.schema.empty_table()
                self._tables[name] = with_exact_integers(rows)
            return self._tables[name]

    def __repr__(self) -> str:
        return f"<Database: sources={len(self.sources):,}, steps={len(self.steps):,}>"

    def _repr_html_(self) -> str:
        from tfstats_arrow.answers.pages.overview import overview

        return overview(self._engine)

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        tables: Mapping[str, Any] | None = None,
    ) -> duckdb.DuckDBPyRelation:
        """Run a query, with `params` bound to its `?` or `$name`. Raises DuckDB's own errors.

        `tables` gives this query further names, each for a pandas, Polars or Arrow table. Each call has a cursor to
        itself, so results never block each other. What it creates lasts unless it is TEMP. Use `connection` for
        settings and for temporary objects.
        """
        return user_queries.relation(self._engine, query, params, tables or {})

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """Return this thread's DuckDB connection to the tables, for JupySQL, Ibis and the like."""
        if not hasattr(self._connections, "own"):
            self._connections.own = user_queries.users_cursor(self._engine, documented=True)
        connection: duckdb.DuckDBPyConnection = self._connections.own
        return connection

    @property
    def result(self) -> Result | None:
        """Return what `export`, `label`, `drop`, `compact` or `repair` did to this dataset. None after `read`.

        `str` gives what the command prints. `runs` lists the runs that it added or changed, `rows` counts the rows that
        were added or lost by table, and `files` counts the files by what happened to them.
        """
        return self._result

    def summary(self, *, full: bool = False) -> Summary:
        """Return a verdict, the findings, and as much else as fits one screen. With `full`, it has all the rest too.

        It shows itself in a notebook, and `str` gives its text.
        """
        return summarise(self._engine, full=full)

    def findings(self) -> pa.Table:
        """Return the findings, the most important first. Each says where, why, how much and what to do."""
        return with_exact_integers(self._engine.computed("findings"))

    def check(self) -> pa.Table:
        """Return damage and NaNs, and then notes on what the files cannot tell. It verifies every checksum."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # the result lists the same problems
            return with_exact_integers(check.check(self._engine))

    def trend(self) -> pa.Table:
        """Return a row for each run, in time order, with a `verdict` on `wall_ns`, the mean wall clock of its steps.

        `worse` or `better` marks the first run of a lasting change, and `outlier` a run unlike those on both sides.
        A run is `unknown` if too few others have its nodes, or if only later runs can tell. The rest are `same`.

        `change_ns` and `change_share` say by how much a step changed. `name` is the line, node or activity that
        explains it, with its place, the `detail` of its edit and its `explained_share`. If none stands out from its own
        noise, `candidates` has those that moved most. `explanation` says if the machine changed. `previous_run` is the
        last usual run before the change, and `undone_run` the first in which a slowdown is gone. `level_ns` is the
        usual step at that time, and `noise_share` how much runs vary about it. Runs that were compared share a
        `series`.
        """
        return with_exact_integers(self._engine.computed("shared_run_trend"))

    def critical_path(self, *, run: str | None = None, step: int | None = None, step_id: int | None = None) -> pa.Table:
        """Return the chain of inputs and queues that ended each step, or each chosen step, in order of time.

        `position` counts a step's rows from 1. `dur_ns` is the time that a row worked on the path, and `wait_ns` the
        time before that in which it was being launched or woken. The two add up to the step's duration: if the step
        goes on after the path, a last row named `(end of step)` has the rest as its wait.
        Raises Error if no step tells what feeds what.
        """
        return with_exact_integers(pa.concat_tables(each.path() for each in self._schedules(run, step, step_id)))

    def slack(self, *, run: str | None = None, step: int | None = None, step_id: int | None = None) -> pa.Table:
        """Return how much later each execution could have ended without delaying its step: `slack_ns`.

        An op also delays those behind it on its stream or thread, so on a busy device few ops have any slack.
        """
        return with_exact_integers(pa.concat_tables(each.slack() for each in self._schedules(run, step, step_id)))

    def what_if(
        self,
        op: str | None = None,
        *,
        name: str | None = None,
        speedup: float = 2,
        run: str | None = None,
        step: int | None = None,
        step_id: int | None = None,
    ) -> pa.Table:
        """Estimate what each step would take if an op type, or the nodes that match the glob `name`, were faster.

        With neither, tries the five op types with the most time on the path.
        `on_path_ns` is their time on the critical path, and `step_ns` is the step as it was recorded.
        `replayed_ns` is the faster step if every op waits as long as it did, and `best_ns` if no op waits at all.
        """
        return with_exact_integers(schedule.what_if(self._schedules(run, step, step_id), op, name, speedup))

    def cost_path(self, *, run: str | None = None, step: int | None = None, step_id: int | None = None) -> pa.Table:
        """Return the chain of nodes with the greatest cost in each cost graph.

        `finish_ns` is the running total. A loop counts once, and transfers cost nothing.
        """
        return with_exact_integers(costs.cost_path(self._engine.scoped(run), run, step, step_id))

    def tensor(
        self,
        name: str | int,
        *,
        step: int | None = None,
        run: str | None = None,
        checkpoint_id: int | None = None,
        max_bytes: int = 2**31,
    ) -> Array:
        """Return a checkpoint's tensor or a graph's constant, as a NumPy array. Strings are an object array of bytes.

        With several checkpoints open, say which. A constant goes by its node's name or graph_node_id,
        and is refused if it would expand beyond `max_bytes`. Raises Error if the tensor is damaged.
        """
        rows = self.checkpoints.to_pylist()
        in_checkpoint = any(name in opened for opened in self._engine.values.checkpoints.values())
        if self._engine.memory and not in_checkpoint and (step, checkpoint_id) == (None, None):
            self._engine.memory.catch_up(TABLES["graph_attrs"])
            if (values := constant(self._engine.values.constants, name, run, max_bytes)) is not None:
                return values
        if not rows:
            hint = "; a dataset holds no values of tensors" if self._engine.datasets else ""
            raise Error(f"there is no checkpoint among the files that were read, and no constant {name!r}{hint}")
        opened = one_checkpoint(rows, self._engine.values.checkpoints, step=step, run=run, checkpoint_id=checkpoint_id)
        return opened.array(str(name))

    def to_npz(
        self,
        destination: str | os.PathLike[str],
        names: str | Iterable[str] | None = None,
        *,
        step: int | None = None,
        run: str | None = None,
        checkpoint_id: int | None = None,
    ) -> list[str]:
        """Write a checkpoint's tensors to an .npz file, and return its keys. `names` may be labels or globs.

        A key is the tensor's name, percent-encoded if it would be unsafe in a zip, as `../x` is. Strings become
        fixed-width bytes. If that would drop a final zero byte or be mostly padding, they become two arrays instead:
        `NAME.bytes`, with all of them joined, and `NAME.lengths`.
        """
        rows = self.checkpoints.to_pylist()
        opened = one_checkpoint(rows, self._engine.values.checkpoints, step=step, run=run, checkpoint_id=checkpoint_id)
        return opened.to_npz(destination, names)

    def to_html(
        self, destination: str | os.PathLike[str] | None = None, *, baseline: "Database | None" = None
    ) -> "Report | None":
        """Write a report that works offline. It overwrites only an earlier report, and needs the extra `[plot]`.

        Without a `destination`, the result shows the same page in a notebook. With a `baseline`, it also has what
        `diff` finds between the two.
        """
        from tfstats_arrow.answers.pages.report_file import Report, write_report

        other = None if baseline is None else engine_of(baseline, "baseline")
        if destination is None:
            return Report(self._engine, other)
        write_report(self._engine, other, destination)
        return None

    def to_chrome_trace(
        self,
        destination: str | os.PathLike[str],
        *,
        step: Span | None = None,
        step_id: Span | None = None,
        window_ms: Span | None = None,
        flows: bool = True,
    ) -> pa.Table:
        """Write a .json or .json.gz file for ui.perfetto.dev, and return how many nodes of each step are in it.

        `step` and `step_id` are a number or a pair (first, last), with None for an open end. `window_ms` is such a
        pair too, counted from the start of the first chosen step. `flows` are the arrows between the nodes.
        With none of the three, it has each run's first step and as many more as keep it under 200,000 nodes, and it
        warns of the rest.
        """
        from tfstats_arrow.answers.render.chrome_trace import write_chrome_trace
        from tfstats_arrow.answers.render.chrome_trace.selection import Selection

        selection = Selection(self._engine, step=step, step_id=step_id, window_ms=window_ms)
        write_chrome_trace(selection, destination, flows=flows)
        return with_exact_integers(selection.counts())

    def to_parquet(self, destination: str | os.PathLike[str]) -> None:
        """Write every table to a dataset, new or not. Of a source that it already has, the fuller reading is kept."""
        from tfstats_arrow.store.copying import copy_stores
        from tfstats_arrow.store.storage import place_of
        from tfstats_arrow.store.writer import open_writer

        if self._engine.memory:
            self._engine.memory.catch_up()
        with open_writer(place_of(destination)) as writer:
            copied = copy_stores([*self._engine.datasets, *filter(None, [self._engine.memory])], writer)
            writer.commit()
        keep_rollups(place_of(destination))
        if "dropped" in copied.changes.values():
            cause = "runs that were dropped from the dataset are left out; `drop(..., undo=True)` lets them in again"
            warnings.warn(cause, InputWarning, stacklevel=2)

    def _schedules(self, run: str | None, step: int | None, step_id: int | None) -> Iterator[schedule.Schedule]:
        return schedule.schedules(self._engine.scoped(run), run, step, step_id)

    def _batches(self, table: Table) -> Iterator[pa.Table]:
        return (rows for store in self._engine.stores for rows in store.batches(table))


def engine_of(db: object, role: str) -> Engine:
    if not isinstance(db, Database):
        raise Error(f"{role} takes a Database, as tfs.read returns it, and not a {type(db).__name__}")
    return db._engine
