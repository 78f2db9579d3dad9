"""A damaged dataset gives no wrong number, answers what it can, and can be mended."""

import random
import shutil

import duckdb
import pyarrow.parquet as pq
import pytest
from datasets import assert_holds, assert_tidy, content, flip, labels_by_run, problem_kinds, steps_by_run
from support import DATA, ROOT, rows, value, write_log

import tfstats_arrow as tfs
from tfstats_arrow.dataset import parquet

TOTAL = "SELECT sum(dur_ns) FROM nodes"


@pytest.fixture
def exported(two_runs, history):
    """Each run is in files of its own."""
    for run in "ab":
        tfs.export(two_runs / run, history)
    return history


def file_of(dataset, table, index=0):
    return sorted((dataset / table).iterdir())[index]


def end_of_values(path, group):
    file = pq.ParquetFile(path)
    column = file.metadata.row_group(group).column(file.schema.names.index("dur_ns"))
    return column.data_page_offset + column.total_compressed_size - 1


@pytest.mark.slow
def test_a_flipped_bit_anywhere_is_an_error_that_names_the_file(exported):
    path, dice = file_of(exported, "nodes"), random.Random(1)
    for _ in range(12):
        place = dice.randrange(path.stat().st_size), dice.randrange(8)
        flip(path, *place)
        with pytest.raises(duckdb.Error, match=f"{path.name}.*tfstats repair"):
            value(tfs.read(exported), TOTAL)
        with pytest.raises(tfs.Error, match=path.name):
            _ = tfs.read(exported).nodes
        flip(path, *place)
    assert value(tfs.read(exported), TOTAL) == 1000 * (1 + 2 + 3 + 11 + 12)


def test_beyond_the_bound_strict_still_verifies_and_so_does_a_writer(exported, tfstats, monkeypatch):
    path = file_of(exported, "nodes")
    flip(path, end_of_values(path, 0))
    for command in (["sql", TOTAL, exported, "--strict"], ["compact", exported]):
        status, out, err = tfstats(*command)
        assert (status, out, path.name in err) == (2, "", True)


def test_a_file_of_format_1_is_verified_by_its_pages(history):
    path = file_of(shutil.copytree(ROOT / "tests/released/format_1", history), "nodes")
    flip(path, end_of_values(path, 0))
    with pytest.raises(duckdb.Error, match=path.name):
        value(tfs.read(history), TOTAL)


@pytest.mark.slow
def test_queries_that_do_not_need_a_deleted_file_work(exported):
    path = file_of(exported, "nodes")
    path.unlink()
    db = tfs.read(exported)
    assert steps_by_run(db) == {"a": [0, 1, 2], "b": [10, 11]}
    assert value(db, "SELECT sum(dur_ns) FROM ops WHERE run = 'b'") == 23_000
    assert db.connection.sql("SELECT count(*) FROM devices").fetchall() == [(5,)]
    for query in (
        "count(*) FROM nodes",
        "DISTINCT run FROM nodes",
        "op FROM ops WHERE dur_ns > 0",
        "* FROM time_by_op",
    ):
        with pytest.raises(duckdb.Error, match=f"{path.name}.*missing"):
            rows(db, f"SELECT {query}")


@pytest.mark.slow
@pytest.mark.parametrize(("table", "steps_left"), [("nodes", 5), ("devices", 5), ("steps", 2)])
def test_repair_gives_up_what_is_lost_and_the_next_export_brings_it_back(exported, two_runs, table, steps_left):
    file_of(exported, table).unlink()
    with pytest.raises(tfs.Error, match="tfstats repair"):
        tfs.export(two_runs, exported)
    db = tfs.repair(exported)
    assert (len(db.steps), len(getattr(db, table)), problem_kinds(db)) == (steps_left, 2, [("a", "lost")])
    assert_tidy(exported)
    tfs.export(two_runs / "b", exported)
    assert_holds(exported, two_runs)


def test_the_record_of_a_loss_stays_if_the_source_is_gone(exported, two_runs, tfstats):
    file_of(exported, "nodes").unlink()
    shutil.rmtree(two_runs / "a")
    assert "Rows given up: 3 of nodes. `problems` names 1 source" in tfstats("repair", exported).err
    assert problem_kinds(tfs.export(two_runs, exported)) == [("a", "lost")]
    assert tfstats("repair", exported).err == "Nothing to repair.\n"


def test_sound_row_groups_of_a_damaged_file_are_kept(exported, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 2)
    tfs.compact(exported)
    path = file_of(exported, "nodes")
    flip(path, end_of_values(path, 0))
    assert tfs.repair(exported).nodes["dur_ns"].to_pylist() == [11_000, 12_000]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["sources/*", "problems/*", "tensors/*", "_ledger-*", "_spare-*"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: flip(path, 100)])
def test_what_can_be_made_anew_costs_no_row(exported, two_runs, tfstats, pattern, harm):
    tfs.label(exported, "a", {"x": "1"})
    (path,) = exported.glob(pattern)
    harm(path)
    assert value(tfs.read(exported), "SELECT count(*) FROM nodes") == 5
    assert path.name in tfstats("check", exported).out
    assert "no row was lost" in tfstats("repair", exported).err
    assert labels_by_run(tfs.read(exported, strict=True)) == {"a": {"x": "1"}}
    tfs.label(exported, "a", {"x": None})
    write_log(two_runs / "b/events.out.tfevents.1", [15])
    tfs.export(two_runs, exported)
    assert_holds(exported, two_runs)


@pytest.mark.slow
def test_a_lost_ledger_forgets_neither_drops_nor_contents(exported, two_runs):
    tfs.drop(exported, "b")
    next(exported.glob("_ledger-*")).unlink()
    (two_runs / "a").rename(two_runs / "archived")
    tfs.repair(exported)
    assert steps_by_run(tfs.export(two_runs, exported)) == {"a": [0, 1, 2]}


@pytest.mark.slow
@pytest.mark.parametrize("after", [b'"slots": ', b'"rows": ', b'"last_slot": ', b'"commit": ["', None])
def test_a_damaged_or_missing_manifest_is_named_and_restored(exported, two_runs, after):
    tfs.label(exported, "a", {"commit": "4f2a"})
    path = exported / "_tfstats.json"
    if after:
        flip(path, path.read_bytes().index(after) + len(after))
        with pytest.raises(tfs.Error, match=r"_tfstats.json.*fails its checksum.*tfstats repair"):
            tfs.read(exported)
    else:
        path.unlink()
    with pytest.raises(tfs.Error, match=r"_tfstats.json.*tfstats repair"):
        tfs.export(two_runs, exported)
    db = tfs.repair(exported)
    assert (steps_by_run(db), labels_by_run(db)) == ({"a": [0, 1, 2], "b": [10, 11]}, {"a": {"commit": "4f2a"}})


@pytest.mark.slow
def test_a_repair_does_not_guess_among_spares(exported):
    (old,) = exported.glob("_spare-*")
    data = old.read_bytes()
    tfs.drop(exported, "b")
    old.write_bytes(data)
    (exported / "_tfstats.json").unlink()
    with pytest.raises(tfs.Error, match="several"):
        tfs.repair(exported)


def test_a_cut_file_keeps_its_rows_when_the_ledger_is_lost(exported, two_runs):
    write_log(two_runs / "a/events.out.tfevents.1", [0])
    next(exported.glob("_ledger-*")).unlink()
    next(exported.glob("_spare-*")).unlink()
    tfs.repair(exported)
    with pytest.warns(tfs.InputWarning, match="was cut"):
        assert steps_by_run(tfs.export(two_runs, exported))["a"] == [0, 1, 2]


def test_a_file_that_cannot_be_opened_for_now_is_not_given_up(exported, monkeypatch):
    path = file_of(exported, "nodes")
    real_open = type(path).open

    def denied(self, *arguments, **options):
        if self == path:
            raise PermissionError(13, "Permission denied")
        return real_open(self, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(tfs.Error, match="Permission denied"):
        patch.setattr(type(path), "open", denied)
        tfs.repair(exported)
    assert len(tfs.read(exported).nodes) == 5


@pytest.mark.slow
def test_any_table_can_be_lost_and_mended(tmp_path, history):
    logs = [DATA / "graphs/saved_model_tf2", DATA / "profiles/function", DATA / "traces/mlp_tf115.run_metadata.pb"]
    expected = content(tfs.export(logs, tmp_path / "whole"))
    for table in ("steps", "graphs", "graph_nodes", "cost_nodes", "checkpoints", "outputs"):
        file_of(shutil.copytree(tmp_path / "whole", history), table).unlink()
        tfs.repair(history)
        assert content(tfs.export(logs, history)) == expected
        shutil.rmtree(history)
