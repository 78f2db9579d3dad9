"""The same questions in memory and on a dataset."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest
from support import DATA, SHARED, needs_shared, rows, value

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import VIEWS
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.reading.loader import Loader

INPUTS = [DATA / "logs/cnn_baseline", DATA / "traces/mlp_tf115.run_metadata.pb"]
NODES = 1020 + 50  # TensorFlow's answers


@pytest.fixture(scope="module", params=["memory", "to_parquet", "export"])
def db(request, tmp_path_factory):
    if request.param == "memory":
        return tfs.read(INPUTS)
    folder = tmp_path_factory.mktemp("it's [a] key=value *")
    tfs.export(INPUTS, folder) if request.param == "export" else tfs.read(INPUTS).to_parquet(folder)
    return tfs.read(folder)


@pytest.fixture(scope="module")
def in_memory():
    return tfs.read(INPUTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TABLES, *VIEWS])
def test_tables_and_views_are_the_same_everywhere(db, in_memory, name):
    table, expected = (each.findings() if name == "findings" else getattr(each, name) for each in (db, in_memory))
    assert isinstance(table, pa.Table)
    assert table.schema == expected.schema
    for query in (f"DESCRIBE {name}", f"FROM {name} ORDER BY ALL"):
        assert rows(db, query) == rows(in_memory, query)
    assert len(table) == value(db, f"SELECT count(*) FROM {name}")


def test_parameters_and_pandas(db):
    assert len(db.sql("FROM ops WHERE op = ?", ["MatMul"]).df()) == 63
    assert db.sql("SELECT count(*) FROM ops WHERE op = $op", {"op": "'; --"}).fetchall() == [(0,)]
    assert len(db.nodes.to_pandas()) == NODES
    assert db.nodes.group_by("kind").aggregate([]).num_rows == 2


@pytest.mark.slow
def test_every_column_is_documented_in_sql(db):
    public = "NOT internal AND schema_name <> 'private'"
    undocumented = f"SELECT table_name, column_name FROM duckdb_columns() WHERE {public} AND comment IS NULL"
    assert db.connection.sql(undocumented).fetchall() == []


@pytest.mark.slow
def test_many_threads_at_once(db):
    def ask(number):
        door = db if number % 2 else db.connection
        return door.sql(f"SELECT count(*) + {number} FROM nodes").fetchall()[0][0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(200))) == [NODES + number for number in range(200)]


def test_a_half_read_result_blocks_nothing(db):
    reader = db.sql("FROM nodes").to_arrow_reader(10)
    first = reader.read_next_batch()
    assert value(db, "SELECT count(*) FROM steps") == 21
    assert len(first) + len(reader.read_all()) == NODES


@pytest.mark.slow
def test_what_a_query_creates_lasts():
    db = tfs.read(INPUTS)
    db.sql("CREATE VIEW mine AS FROM steps")
    assert db.connection.cursor().sql("SELECT count(*) FROM mine").fetchall() == [(21,)]
    assert tfs.read(INPUTS).sql("SELECT count(*) FROM steps").fetchall() == [(21,)], "a result outlives its database"


@pytest.fixture
def without_garbage_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_dropped_database_frees_its_rows_at_once(without_garbage_collection):
    db = tfs.read(INPUTS)
    nodes = weakref.ref(next(db._engine.memory.batches(TABLES["nodes"])))
    assert len(nodes()) == NODES
    del db
    assert nodes() is None


@pytest.mark.slow
def test_an_export_frees_its_buffers_at_once(without_garbage_collection, tmp_path, monkeypatch):
    loaders, finish = [], Loader.finish
    monkeypatch.setattr(Loader, "finish", lambda self: (loaders.append(weakref.ref(self)), finish(self)))
    tfs.export([*INPUTS, DATA / "profiles"], tmp_path, workers=1)
    assert [loader() for loader in loaders] == [None]


def test_python_variables_are_not_tables(db):
    secret = pa.table({"a": [1]})  # noqa: F841
    with pytest.raises(duckdb.CatalogException):
        db.connection.sql("FROM secret")
    with pytest.raises(AttributeError, match="no table or view named 'node'"):
        _ = db.node
    assert {"nodes", "ops", "sql"} <= set(dir(db))


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("topic", ["traces", "graphs", "profiles"])
def test_tensorflows_answers(topic, monkeypatch, capsys):
    monkeypatch.syspath_prepend(SHARED)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("sys.argv", ["check_answers.py", "--topic", topic])
    import check_answers

    assert check_answers.main() == 0, capsys.readouterr().out
