"""A damaged dataset gives no wrong number, answers what it can, and can be mended."""

import itertools
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import assert_holds, assert_tidy, content, flip, labels_by_run, problem_kinds, scratch, steps_by_run
from summaries import curve, logged, simple
from support import DATA, ROOT, rows, value, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.formats import TABLES
from tfstats_arrow.store import parquet
from tfstats_arrow.store.manifest import BLOCK_BYTES
from tfstats_arrow.store.stores import DatasetStore

TOTAL = "SELECT sum(dur_ns) FROM nodes"


@pytest.fixture
def exported(two_runs, history):
    """Each run is in files of its own."""
    for run in "ab":
        tfs.export(two_runs / run, history)
    return history


def file_of(dataset, table, index=0):
    return sorted((dataset / table).iterdir())[index]


def end_of_values(path, group, name="dur_ns"):
    file = pq.ParquetFile(path)
    column = file.metadata.row_group(group).column(file.schema.names.index(name))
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


def test_commands_name_the_file_in_one_line(exported, tfstats):
    path = file_of(exported, "nodes")
    flip(path, end_of_values(path, 0))
    for command in (["sql", TOTAL, exported], ["summary", exported], ["compact", exported]):
        status, out, err = tfstats(*command)
        assert (status, out, err.count("\n"), err.startswith(f"error: {path}: this file")) == (2, "", 1, True)


@pytest.fixture(scope="module")
def many_blocks(tmp_path_factory):
    """One file of `scalars` that has 12 row groups of random values, each of a run of its own."""
    folder, dice = tmp_path_factory.mktemp("blocks"), random.Random(0)
    for run in range(12):
        tags = [simple(f"{number}", dice.random()) for number in range(40_000)]
        write(folder / f"logs/{run:02}/log", logged(0, *tags, seconds=run))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "ROW_GROUP_ROWS", 20_000)
        for run in range(12):
            tfs.export(folder / f"logs/{run:02}", folder / "history")
        tfs.compact(folder / "history")
    return folder / "history"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["only", "where"])
def test_a_query_verifies_all_that_it_reads_of_a_large_file_and_no_more(many_blocks, history, how):
    (path,) = (shutil.copytree(many_blocks, history) / "scalars").iterdir()
    assert path.stat().st_size > 10 * BLOCK_BYTES
    flip(path, end_of_values(path, 0, "value"))

    def total(run):
        db = tfs.read(history, only=run if how == "only" else None)
        return value(db, f"SELECT count(value) FROM scalars WHERE run = '{run}' AND value >= 0")

    assert total("06") == 40_000
    with pytest.raises(duckdb.Error, match=f"{path.name}.*fails its checksum"):
        total("00")


@pytest.mark.slow
def test_flipped_bits_are_undone_wherever_they_are(many_blocks, history, tfstats):
    (path,) = (shutil.copytree(many_blocks, history) / "scalars").iterdir()
    expected = pq.read_table(path)
    for place in ((0, 0), (2 * BLOCK_BYTES - 1, 7), (5 * BLOCK_BYTES + 77, 3), (path.stat().st_size - 1, 7)):
        flip(path, *place)
    assert "no row was lost" in tfstats("repair", history).err
    assert pq.read_table(history / "scalars").to_pylist() == expected.to_pylist()


def test_a_path_that_looks_like_a_glob_is_no_damage(two_runs, tmp_path):
    db = tfs.export(two_runs, tmp_path / "a\\b[1]*'?")
    assert value(db, TOTAL) == 1000 * (1 + 2 + 3 + 11 + 12)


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
@pytest.mark.parametrize("table", ["nodes", "devices", "steps"])
def test_repair_keeps_all_other_rows_and_the_next_export_brings_back_the_lost(exported, two_runs, table):
    file_of(exported, table).unlink()
    with pytest.raises(tfs.Error, match="tfstats repair"):
        tfs.export(two_runs, exported)
    db = tfs.repair(exported)
    left = {name: len(getattr(db, name)) for name in ("steps", "devices", "nodes")}
    assert (left, problem_kinds(db)) == (dict.fromkeys(left, 5) | {table: 2}, [("a", "lost")])
    assert_tidy(exported)
    tfs.export(two_runs / "b", exported)
    assert_holds(exported, two_runs)


def test_the_record_of_a_loss_stays_if_the_source_is_gone(exported, two_runs, tfstats):
    file_of(exported, "nodes").unlink()
    shutil.rmtree(two_runs / "a")
    assert (
        "Rows lost: 3 of nodes. All other rows are kept.\n`problems` names 1 source" in tfstats("repair", exported).err
    )
    assert problem_kinds(tfs.export(two_runs, exported)) == [("a", "lost")]
    assert tfstats("repair", exported).err == "Nothing to repair.\n"


def test_sound_row_groups_of_a_damaged_file_are_kept(exported, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 2)
    tfs.compact(exported)
    path = file_of(exported, "nodes")
    scratch(path, end_of_values(path, 0))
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
    write_log(two_runs / "b/events.out.tfevents.2", [15])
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
    for attempt in (lambda: tfs.export(two_runs, exported), lambda: tfs.read(exported), lambda: tfs.compact(exported)):
        with pytest.raises(tfs.Error, match=r"_tfstats.json.*tfstats repair"):
            attempt()
    db = tfs.repair(exported)
    assert (steps_by_run(db), labels_by_run(db)) == ({"a": [0, 1, 2], "b": [10, 11]}, {"a": {"commit": "4f2a"}})


@pytest.mark.slow
def test_of_several_spares_a_repair_takes_the_latest(exported):
    (old,) = exported.glob("_spare-*")
    data = old.read_bytes()
    tfs.drop(exported, "b")
    old.write_bytes(data)
    (exported / "_tfstats.json").unlink()
    assert steps_by_run(tfs.repair(exported)) == {"a": [0, 1, 2]}


@pytest.mark.slow
def test_damage_to_the_steps_costs_no_node_and_the_file_is_set_aside(exported, two_runs, tfstats):
    nodes = tfs.compact(exported).nodes.to_pylist()
    shutil.rmtree(two_runs / "a")
    path = file_of(exported, "steps")
    scratch(path, end_of_values(path, 0))
    damaged, err = path.read_bytes(), tfstats("repair", exported).err
    assert (path.name in err, "Moved 1 file to _set-aside" in err, "Rows lost: 5 of steps" in err) == (True,) * 3
    assert [file.read_bytes() for file in (exported / "_set-aside").iterdir()] == [damaged]
    assert (tfs.read(exported).nodes.to_pylist(), len(list(exported.rglob("*.parquet")))) == (nodes, len(TABLES))
    db = tfs.export(two_runs, exported)
    assert rows(db, "SELECT run, count(*) FROM nodes GROUP BY run ORDER BY run") == [("a", 3), ("b", 2)]
    assert len(tfs.read(exported, only="a").devices) == 3
    tfs.drop(exported, "a")
    assert_holds(exported, two_runs)


@pytest.mark.slow
def test_whatever_bit_is_flipped_the_rows_that_are_saved_are_right(exported):
    """In a file of format 2, whose checksum cannot undo a flip. One that pyarrow still reads rightly loses none."""
    store, table = DatasetStore(exported, 0), TABLES["steps"]
    part, dice = replace(store.parts(table)[0], checksum="0" * 16), random.Random(2)
    path, outcomes = store.files.path(table, part), Counter()
    expected = pq.read_table(path).to_pylist()
    for place in ((offset, dice.randrange(8)) for offset in range(0, part.size, 3)):
        flip(path, *place)
        saved = [row for rows in store.files.sound_row_groups(table, part) for row in rows.to_pylist()]
        assert saved in ([], expected), place
        with suppress(OSError, ValueError, pa.ArrowException):
            plain = pq.ParquetFile(path, page_checksum_verification=True).read().to_pylist()
            assert saved == expected or plain != expected, place
        outcomes[bool(saved)] += 1
        flip(path, *place)
    assert min(outcomes[True], outcomes[False]) > 100


@pytest.mark.slow
@pytest.mark.parametrize("later", ["label", "compact", "export"])
def test_a_backup_that_is_copied_over_loses_no_newer_run(exported, two_runs, tmp_path, tfstats, later):
    backup = shutil.copytree(exported, tmp_path / "backup")
    expected = steps_by_run(tfs.export(write_log(tmp_path / "c/log", [20]), exported))
    shutil.rmtree(tmp_path / "c")
    shutil.copytree(backup, exported, dirs_exist_ok=True)
    status, out, _ = tfstats("check", exported)
    assert (status, "_tfstats.json: this file is older" in out, steps_by_run(tfs.read(exported))) == (1, True, expected)
    arguments = {"label": [exported, "a", "x=1"], "compact": [exported], "export": [two_runs, "-o", exported]}[later]
    status, _, err = tfstats(later, *arguments)
    assert (status, "tfstats repair" in err) == (2, True)
    assert "no row was lost" in tfstats("repair", exported).err
    assert (tfstats(later, *arguments).status, steps_by_run(tfs.read(exported, strict=True))) == (0, expected)
    assert_tidy(exported)


@pytest.mark.slow
def test_a_backup_gives_back_what_a_later_file_has_lost(exported, two_runs, tmp_path, tfstats):
    backup = shutil.copytree(exported, tmp_path / "backup")
    expected = content(tfs.compact(exported))
    shutil.rmtree(two_runs)
    file_of(exported, "nodes").write_bytes(b"ruined")
    shutil.copytree(backup, exported, dirs_exist_ok=True)
    assert "Restored 2 sources from the files of an older backup" in tfstats("repair", exported).err
    assert content(tfs.read(exported, strict=True)) == expected


def test_files_that_no_crash_accounts_for_are_set_aside(exported):
    stray = write(exported / "nodes/part-0000009-0123456789ab.parquet", "of a later commit whose records are lost")
    tfs.label(exported, "a", {"x": "1"})
    assert [file.name.startswith(f"nodes-{stray.name}") for file in (exported / "_set-aside").iterdir()] == [True]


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


@pytest.mark.slow
def test_no_flip_in_a_footer_makes_a_repair_save_other_values(tmp_path, history):
    """The pages' checksums do not cover it, and one bit there turns a double into a float."""
    tfs.export(write(tmp_path / "logs/log", curve("loss", range(20), lambda step: 1000.5 + step)), history)
    store, table = DatasetStore(history, 0), TABLES["scalars"]
    part = replace(store.parts(table)[0], checksum="0" * 16)  # as in format 2, whose checksum cannot undo a flip
    path, lost = store.files.path(table, part), 0
    footer = part.size - 8 - pq.read_metadata(path).serialized_size
    for place in itertools.product(range(footer, footer + 700), range(8)):
        flip(path, *place)
        saved = [value for rows in store.files.sound_row_groups(table, part) for value in rows["value"].to_pylist()]
        assert saved == [1000.5 + step for step in range(20)][: len(saved)], place  # the rest is reported as lost
        lost += not saved
        flip(path, *place)
    assert 0 < lost < 700 * 8
