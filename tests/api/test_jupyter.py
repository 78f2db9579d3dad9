"""A database in a notebook: its overview, completion, data frames and `%%sql`."""

import re
from html.parser import HTMLParser

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from support import CPU, DATA, op, step, trace_event, write, write_log
from timed_steps import three_workers
from traitlets.config import Config

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import VIEWS
from tfstats_arrow.answers.pages import overview
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.tensors import rows as tensor_rows

ODD_NS = 1_700_000_000_000_000_001  # no float64 holds it


class Page(HTMLParser):
    def __init__(self, db):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(db._repr_html_())
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def odd():
    """Two ops; the second has no start."""
    timed = op("a", "Abs", all_start_nanos=ODD_NS, all_end_rel_nanos=1001)
    untimed = tfs.messages.NodeExecStats(node_name="b", all_end_rel_micros=2, timeline_label="b = Neg(a)")
    with pytest.warns(tfs.InputWarning, match="no start time"):
        return tfs.read(step((CPU, [timed, untimed])))


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("ipython"))
    yield InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=folder)
    InteractiveShell.clear_instance()


def complete(shell, text):
    with provisionalcompleter():
        return {found.text.rpartition(".")[2] for found in shell.Completer.completions(text, len(text))}


def test_the_overview(tmp_path, shell):
    write_log(tmp_path / "a/events.out.tfevents.0", [0, 1, 8])
    write(tmp_path / "b/events.out.tfevents.0", trace_event(4), trace_event(5)[:-3])
    with pytest.warns(tfs.InputWarning):
        db = tfs.read(tmp_path)
    text = Page(db).text
    assert "a events 3 2.00 us b events 1 5.00 us" in text
    assert "sources 2 · problems 1 · steps 4 · devices 4 · nodes 4 Problems" in text
    assert "damage truncated 1 events.out.tfevents.0: " in text
    assert shell.display_formatter.format(db)[0]["text/html"] == db._repr_html_()


def test_names_stay_text():
    run = "</td><img src=x onerror=alert(1)>&amp;"
    page = Page(tfs.read(step((CPU, [op("a", "Abs")])), run=run))
    assert run in page.texts
    assert "img" not in page.tags


def test_many_runs_are_cut_short(tmp_path):
    for number in range(30):
        write_log(tmp_path / f"run{number:02}/events.out.tfevents.0", [0])
    text = Page(tfs.read(tmp_path)).text
    assert re.findall(r"run\d\d", text) == [f"run{number}" for number in range(22, 30)], "the latest"
    assert "The first 8 of 30" in text


def test_the_overview_of_a_dataset_does_not_go_through_its_nodes(tmp_path):
    large = step((CPU, [op("a", "Abs")] * 50_000))
    tfs.read(large).to_parquet(tmp_path / "dataset")
    db = tfs.read(tmp_path / "dataset")
    assert "nodes 50,000" in Page(db).text
    ((_, plan),) = db._engine.rows(f"EXPLAIN (ANALYZE, FORMAT json) {overview._RUNS.format(order='run')}")
    assert 0 < max(map(int, re.findall(r'"intermediate_rows": (\d+)', plan))) < 10_000


@pytest.mark.slow
def test_the_overview_and_the_summary_agree_on_a_steps_time():
    db = tfs.read(three_workers())
    assert "1.40 ms" in Page(db).text
    assert "1.40 ms" in str(db.summary()).partition("\nRuns")[2].splitlines()[3]


def test_the_overview_of_a_checkpoint_reads_none_of_its_values(monkeypatch):
    monkeypatch.setattr(tensor_rows, "_scan", lambda *_: pytest.fail("values were read"))
    assert "tensor_stats 48" in Page(tfs.read(DATA / "checkpoints/training")).text


@pytest.mark.slow
@pytest.mark.parametrize("path", ["traces/mlp_tf115.run_metadata.pb", "checkpoints/training", "graphs/saved_model_tf2"])
def test_what_it_suggests_works(path):
    db = tfs.read(DATA / path)
    hints = [text for text in Page(db).texts if re.match(r"db\.|tfs\.", text)]
    assert len(hints) > 1
    for hint in hints:
        result = eval(hint, {"db": db, "tfs": tfs})
        assert len(
            result.to_dict() if hint.startswith("tfs.plot") else str(result) if hint == "db.summary()" else result
        ), hint


@pytest.mark.slow
def test_tables_and_views_complete_without_being_read(shell, odd, monkeypatch):
    shell.user_ns["db"], read, real = odd, set(), tfs.Database.__getattr__
    monkeypatch.setattr(tfs.Database, "__getattr__", lambda self, name: read.add(name) or real(self, name))
    assert complete(shell, "db.") >= {*TABLES, *VIEWS, "sql"}
    assert complete(shell, "db.memory_p") == {"memory_peaks"}
    assert "to_pandas" in complete(shell, "db.nodes.to_p")
    assert "device_ns: The time of its kernels" in shell.object_inspect_text("db.ops")
    assert not read & {*TABLES, *VIEWS}


def test_pandas_reads_exact_times_from_a_dataset(odd, tmp_path):
    odd.to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path / "nodes")["start_ns"].dropna().tolist() == [ODD_NS]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nodes", "ops"])
@pytest.mark.parametrize("stored", [False, True])
def test_times_beside_a_null_stay_exact(odd, tmp_path, name, stored):
    if stored:
        odd.to_parquet(tmp_path)
        odd = tfs.read(tmp_path)
    table, query = getattr(odd, name), f"FROM {name}"
    for frame in (table.to_pandas(), table.select(["start_ns"]).to_pandas(), odd.sql(query).df()):
        assert (frame["start_ns"].dropna().tolist(), len(frame)) == ([ODD_NS], 2)
    for frame in (pl.from_arrow(table), odd.sql(query).pl()):
        assert set(frame["start_ns"]) == {ODD_NS, None}


@pytest.mark.slow
def test_every_integer_column_reaches_pandas_and_polars_as_one():
    db = tfs.read(DATA / "traces", DATA / "profiles/function", DATA / "checkpoints/training")
    path = db.critical_path(run="function")
    tables = {name: getattr(db, name) for name in [*TABLES, *VIEWS]} | {"findings": db.findings(), "path": path}
    for name, table in tables.items():
        assert not any(pa.types.is_decimal(field.type) for field in table.schema), f"{name} has a sum that is not cast"
        integers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
        assert all(dtype.kind == "i" for dtype in table.to_pandas()[integers].dtypes), name
        assert all(pl.from_arrow(table).schema[column].is_integer() for column in integers), name


@pytest.mark.slow
def test_sql_cells(shell, odd, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # JupySQL keeps its settings there
    shell.user_ns["connection"] = odd.connection
    shell.run_line_magic("load_ext", "sql")
    shell.run_line_magic("sql", "connection")

    def cell(query):
        return shell.run_cell_magic("sql", "", query)

    assert list(cell("SELECT op, total_ns FROM time_by_op ORDER BY op")) == [("Abs", 1001), ("Neg", 2000)]
    cell("CREATE MACRO slower_than(ns) AS TABLE SELECT name FROM ops WHERE dur_ns > ns")
    assert list(cell("SELECT * FROM slower_than(1500)")) == odd.sql("FROM slower_than(1500)").fetchall() == [("b",)]
    cell("SELECT * FROM range(100000)")  # a result that is never read to its end must not block the next
    assert list(cell("FROM ops SELECT max(start_ns)")) == [(ODD_NS,)]
    shell.run_line_magic("config", "SqlMagic.autopandas = True")
    assert cell("SELECT start_ns FROM ops")["start_ns"].dropna().tolist() == [ODD_NS]
    for name, view in VIEWS.items():
        assert list(cell(f"SELECT * FROM {name}").columns) == list(view.columns)
