"""A dataset that a release wrote opens, whole, in every later one. Those in released/ are never written again."""

import gzip
import json
import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest
from datasets import graphed_event, quietly, steps_by_run
from support import DATA, ROOT, rows, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import VIEWS
from tfstats_arrow.formats import TABLES
from tfstats_arrow.store.manifest import FORMAT_VERSION
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.store.writer import open_writer

RELEASED = ROOT / "tests/released"


@pytest.fixture(params=[*(f"format_{version}" for version in range(1, FORMAT_VERSION + 1)), "release_0.3"])
def stored(request):
    return RELEASED / request.param


def assert_has_every_cell(db, stored):
    """The files as pyarrow alone reads them. Columns that were added since have to be there too, and NULL."""
    tables = [folder for folder in stored.iterdir() if folder.is_dir()]
    assert len(tables) >= 28
    for folder in tables:
        expected = pq.read_table(folder)
        for found in (getattr(db, folder.name), db.sql(f"FROM {folder.name}").to_arrow_table()):
            found = found.select(list(TABLES[folder.name].columns))  # without one that is computed, and never stored
            padded = [{name: row.get(name) for name in found.column_names} for row in expected.to_pylist()]
            assert set(expected.column_names) <= set(found.column_names)
            assert set(map(repr, padded)) <= set(map(repr, found.to_pylist()))
            assert len(found) >= len(expected)


@pytest.mark.slow
def test_it_opens_whole(stored):
    db = tfs.read(stored)
    assert_has_every_cell(db, stored)
    assert rows(db, "SELECT step, dur_ns FROM ops WHERE run = 'log' ORDER BY step") == [(0, 1000), (1, 2000), (2, 3000)]
    assert sum(len(db.sql(f"FROM {name}").to_arrow_table()) > 0 for name in VIEWS) > len(VIEWS) / 2


@pytest.mark.slow
def test_it_can_grow_and_be_compacted(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    tfs.export(write_log(tmp_path / "later/x", [7]), copy)
    db = tfs.compact(copy)
    assert_has_every_cell(db, stored)
    assert len(db.nodes) == len(pq.read_table(stored / "nodes")) + 1


def test_the_rows_of_its_sources_can_be_replaced(stored, tmp_path):
    """Which source a row belongs to must never rest on a column that was added since."""
    copy = shutil.copytree(stored, tmp_path / "copy")
    with open_writer(copy) as writer:
        kept, *others = writer.ledger.sources()  # so that its files have to be sifted, and not just deleted
        for entry in others:
            writer.remove(entry)
        writer.commit()
        assert {row["source_id"] for row in tfs.read(copy).steps.to_pylist()} <= {kept.source_id}
        assert len(pq.read_table(copy / "nodes")) < len(pq.read_table(stored / "nodes"))
        writer.remove(kept)
        writer.commit()
    assert [name for name in TABLES if pq.read_table(copy / name)] == []


@pytest.mark.slow
def test_a_plain_reader_gets_every_row_after_it_has_grown(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    db = tfs.export([DATA / "profiles/keras.xplane.pb", DATA / "traces/mlp_tf2.run_metadata.pb"], copy, run="later")
    assert json.loads((copy / "_tfstats.json").read_text())["format_version"] == FORMAT_VERSION
    for name in TABLES:
        assert len(pl.read_parquet(f"{copy}/{name}/**/*.parquet")) == len(getattr(db, name))


@pytest.mark.slow
@pytest.mark.parametrize("steps", [[0, 1, 2], [0, 1, 2, 3]])
def test_its_event_file_is_known_again_wherever_it_is(stored, tmp_path, steps):
    copy = shutil.copytree(stored, tmp_path / "copy")
    expected = steps_by_run(tfs.read(copy)) | {"log": steps}
    path = write(tmp_path / "moved/events.out.tfevents.1", *map(graphed_event, steps))
    assert steps_by_run(tfs.export(path, copy)) == expected
    write(path, graphed_event(0))
    assert steps_by_run(quietly(tfs.export, path, copy)) == expected


def test_format_1_counts_as_read_by_the_first_revisions():
    ledger = DatasetStore(RELEASED / "format_1", 0).ledger.entries
    first = {"events": 1, "traces": 1, "graphs": 1, "xspace": 1, "checkpoints": 1}
    assert [entry.revisions for entry in ledger.values()] == [first] * len(ledger)
    assert (
        "/logs/profile/plugins/profile/2026_12_25_12_36_04/vm.xplane.pb"
        in DatasetStore(RELEASED / "format_1", 0).outdated_sources()
    )


def test_format_2_keeps_its_labels_and_its_drops(tmp_path):
    copy = shutil.copytree(RELEASED / "format_2", tmp_path / "copy")
    db = tfs.export(write_log(tmp_path / "scratch/events.out.tfevents.1", [20]), copy)
    labels = dict(rows(db, "SELECT run, labels FROM runs"))
    assert (labels["log"], labels["model"] or {}) == ({"commit": "4f2a", "note": "new driver"}, {})
    assert "scratch" not in labels


@pytest.mark.slow
def test_another_log_of_the_same_name_and_steps_is_not_taken_for_its_own(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    path = write(tmp_path / "other/events.out.tfevents.1", *(graphed_event(step, "b") for step in range(4)))
    db = tfs.export(path, copy)
    assert (steps_by_run(db)["log"], steps_by_run(db)["other"]) == ([0, 1, 2], [0, 1, 2, 3])
    assert_has_every_cell(db, stored)


@pytest.mark.slow
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_its_other_files_are_known_again_wherever_they_are(stored, tmp_path, pack):
    copy, suffix = shutil.copytree(stored, tmp_path / "copy"), "" if pack is bytes else ".gz"
    model = shutil.copytree(DATA / "graphs/saved_model_tf2", tmp_path / "moved/model")
    profile = next((DATA / "profiles/function").rglob("*.xplane.pb"))
    write(tmp_path / f"moved/profile/{profile.name}{suffix}", pack(profile.read_bytes()))
    before = {name: len(getattr(tfs.read(copy), name)) for name in TABLES}
    for _ in range(2):
        db = tfs.export([model, tmp_path / "moved/profile"], copy)
        assert {name: len(getattr(db, name)) for name in TABLES} == before


@pytest.mark.slow
def test_merging_it_into_a_copy_of_itself_adds_nothing(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    before = {name: len(getattr(tfs.read(copy), name)) for name in TABLES}
    for dataset in (copy, tmp_path / "new", tmp_path / "new"):
        db = tfs.export(stored, dataset)
        assert {name: len(getattr(db, name)) for name in TABLES} == before
    db = tfs.read(stored, tmp_path / "new")
    assert {name: len(getattr(db, name)) for name in TABLES} == before


@pytest.mark.slow
@pytest.mark.parametrize("table", ["steps", "nodes", "graphs"])
def test_a_repair_keeps_the_rows_whose_owners_are_lost_and_a_drop_finds_them(stored, tmp_path, table):
    copy = shutil.copytree(stored, tmp_path / "copy")
    before = {name: len(getattr(tfs.read(copy), name)) for name in TABLES if name != "problems"}
    shutil.rmtree(copy / table)
    db = tfs.repair(copy)
    assert {name: len(getattr(db, name)) for name in before} == before | {table: 0}
    db = tfs.drop(copy, "log")
    assert [
        name for name, each in TABLES.items() if "run" in each.columns and "log" in getattr(db, name)["run"].to_pylist()
    ] == []


@pytest.mark.slow
def test_it_outlasts_the_loss_of_all_its_records(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    (copy / "_tfstats.json").unlink()
    with pytest.raises(tfs.Error, match="tfstats repair"):
        tfs.read(copy)
    for record in copy.glob("_*.json"):
        record.unlink()
    assert_has_every_cell(tfs.repair(copy), stored)


@pytest.mark.slow
def test_a_profile_that_format_2_had_gzipped_is_known_when_it_is_unzipped(tmp_path):
    copy = shutil.copytree(RELEASED / "format_2", tmp_path / "copy")
    path = write(
        tmp_path / "compiled/sort.xplane.pb", gzip.decompress((DATA / "causes/jax_sort.xplane.pb.gz").read_bytes())
    )
    with open_writer(copy) as writer:  # as if it had been exported from here
        entry = next(entry for entry in writer.ledger.sources() if entry.run == "compiled")
        writer.ledger.seen[f"{path.as_uri()}.gz"] = writer.ledger.seen.pop(entry.uri)
        entry.move_to(f"{path.as_uri()}.gz", f"{path}.gz")
        writer.commit()
    assert len(tfs.export(path, copy).nodes) == len(tfs.read(RELEASED / "format_2").nodes)


@pytest.mark.slow
def test_a_new_export_of_its_files_merges_into_it_without_doubling(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    before = rows(tfs.read(copy), "SELECT run, format FROM sources ORDER BY ALL")
    shutil.copytree(DATA / "graphs/saved_model_tf2", tmp_path / "logs/model")
    shutil.copytree(DATA / "profiles/function", tmp_path / "logs/profile")
    tfs.export(tmp_path / "logs", tmp_path / "new")
    db = quietly(tfs.export, tmp_path / "new", copy, run="model")
    assert rows(db, "SELECT run, format FROM sources ORDER BY ALL") == before
