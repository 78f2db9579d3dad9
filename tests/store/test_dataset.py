"""A stored dataset, as we and other tools read it."""

import json
import shutil

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from datasets import content, plain_count, steps_of
from support import DATA, rows, value, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.formats import TABLES
from tfstats_arrow.store import rewriting as widening


@pytest.fixture
def out(tmp_path):
    """Run `a` has steps 0 to 2 in one file, and `b` has 10 and 11 in another."""
    tfs.export(write_log(tmp_path / "a/x", range(3)), tmp_path / "out")
    tfs.export(write_log(tmp_path / "b/x", [10, 11]), tmp_path / "out")
    return tmp_path / "out"


def edit_manifest(folder, change):
    manifest = json.loads((folder / "_tfstats.json").read_text())
    del manifest["checksum"]
    change(manifest)
    write(folder / "_tfstats.json", json.dumps(manifest))


def nodes_file(folder, index):
    return sorted((folder / "nodes").iterdir())[index]


@pytest.mark.slow
def test_plain_readers_get_exactly_the_rows(tmp_path):
    shutil.copytree(DATA / "traces", tmp_path / "traces")
    inputs = [tmp_path / "traces", DATA / "profiles"]
    tfs.export(inputs[0], tmp_path / "out")
    next((tmp_path / "traces").glob("*.pb")).touch()
    db, expected = tfs.export(inputs, tmp_path / "out"), tfs.read(inputs)
    assert not len(db.tensors)
    for name, table in TABLES.items():
        frames = pd.read_parquet(tmp_path / "out" / name), pl.read_parquet(f"{tmp_path}/out/{name}/**/*.parquet")
        assert [list(frame.columns) for frame in frames] == [list(table.columns)] * 2
        assert [*map(len, frames), plain_count(tmp_path / "out", name)] == [len(getattr(expected, name))] * 3
    total = pl.read_parquet(f"{tmp_path}/out/nodes/*.parquet")["dur_ns"].sum()
    assert total == value(expected, "SELECT sum(dur_ns) FROM nodes")


def test_ids_stay_unique_across_datasets_and_files(out, tmp_path):
    tfs.export(write_log(tmp_path / "c/x", [20]), tmp_path / "other")
    db = tfs.read(out, tmp_path / "other", write_log(tmp_path / "d/x", [30]))
    assert content(db) == content(tfs.read([tmp_path / run for run in "abcd"]))
    joined = "SELECT s.run, count(*) FROM nodes JOIN steps USING (step_id) JOIN sources s USING (source_id) GROUP BY 1"
    assert sorted(rows(db, joined)) == [("a", 3), ("b", 2), ("c", 1), ("d", 1)]


def test_a_newer_format_is_refused_by_name(out, tmp_path):
    edit_manifest(out, lambda manifest: manifest.update(format_version=4))
    for attempt in (tfs.read, tfs.compact, lambda out: tfs.export(tmp_path / "a", out)):
        with pytest.raises(tfs.Error, match="format version 4, and this release reads up to 3"):
            attempt(out)
    assert plain_count(out, "nodes") == 5


def test_what_a_newer_release_added_is_read_around_and_never_lost(out):
    edit_manifest(out, lambda manifest: manifest["parts"].update(future=[]))
    assert len(tfs.read(out).nodes) == 5
    with pytest.raises(tfs.Error, match="a newer release has added to the table future"):
        tfs.compact(out)


def take_out_a_column(out):
    path = nodes_file(out, 0)
    pq.write_table(pq.read_table(path).drop_columns("op"), path)
    older = {"size": path.stat().st_size, "columns": len(TABLES["nodes"].columns) - 1, "checksum": None}
    edit_manifest(out, lambda manifest: manifest["parts"]["nodes"][0].update(older))


@pytest.mark.slow
def test_an_export_gives_older_files_the_new_columns_or_says_how_to(out, tmp_path, monkeypatch):
    take_out_a_column(out)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="files of nodes lack.*tfstats compact"):
        patch.setattr(widening, "WIDENED_BYTES", 0)
        tfs.export(write_log(tmp_path / "c/x", [20]), out)
    tfs.export(write_log(tmp_path / "d/x", [30]), out)
    assert pl.read_parquet(f"{out}/nodes/*.parquet")["op"].to_list() == [None] * 3 + ["MatMul"] * 4


def test_a_column_that_an_older_file_lacks_is_null_there(out):
    take_out_a_column(out)
    expected = [None] * 3 + ["MatMul"] * 2
    for open_it in (tfs.read, tfs.compact):
        db = open_it(out)
        assert db.nodes["op"].to_pylist() == value(db, "SELECT list(op ORDER BY step) FROM nodes") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda out: nodes_file(out, 0).unlink(), r"nodes/part.*is missing"),
        (lambda out: write(nodes_file(out, 0), b"PAR1"), r"nodes/part.*is damaged"),
        (lambda out: write(out / "_tfstats.json", "{"), r"_tfstats.json: .*damaged"),
        (lambda out: edit_manifest(out, lambda manifest: manifest.update(ledger="../x")), "outside the dataset"),
        (lambda out: edit_manifest(out, lambda manifest: manifest["parts"].update({"..": []})), "outside the dataset"),
        (lambda out: edit_manifest(out, lambda manifest: manifest["parts"]["nodes"][0].update(name="/x")), "outside"),
        (lambda out: edit_manifest(out, lambda manifest: manifest.update(slots=2**40)), "ids are out of range"),
        (lambda out: edit_manifest(out, lambda manifest: manifest.update(slots=1e999)), "damaged"),
    ],
)
def test_a_damaged_dataset_says_where(out, harm, message):
    harm(out)
    with pytest.raises(tfs.Error, match=message):
        tfs.read(out, strict=True)


@pytest.mark.parametrize("name", ["nodes", "_tfstats-lock"])
def test_a_link_does_not_lead_a_writer_outside(out, tmp_path, name):
    outside = shutil.copytree(out / "nodes", tmp_path / "outside")
    write(outside / "part-0000009-0123456789ab.parquet", "of another dataset")
    before = set(outside.iterdir())
    shutil.rmtree(out / name, ignore_errors=True)
    (out / name).symlink_to(outside if name == "nodes" else outside / "new")
    with pytest.raises(tfs.Error, match="link"):
        tfs.compact(out)
    assert (set(outside.iterdir()), steps_of(tfs.read(out))) == (before, [0, 1, 2, 10, 11])


def test_a_dataset_that_has_used_up_its_ids_says_so(out, tmp_path):
    edit_manifest(out, lambda manifest: manifest.update(slots=2**30))
    with pytest.raises(tfs.Error, match="run out of ids"):
        tfs.export(write_log(tmp_path / "c/x", [20]), out)


def test_a_dataset_can_be_moved(out, tmp_path):
    moved = out.rename(tmp_path / "moved")
    assert steps_of(tfs.export([tmp_path / "a", write_log(tmp_path / "c/x", [20])], moved)) == [0, 1, 2, 10, 11, 20]


@pytest.mark.slow
def test_check_finds_a_flipped_bit(out, tfstats):
    assert tfstats("check", out).status == 0
    path = nodes_file(out, 0)
    column = pq.read_metadata(path).row_group(0).column(list(TABLES["nodes"].columns).index("start_ns"))
    data = bytearray(path.read_bytes())
    data[column.data_page_offset + column.total_compressed_size - 1] ^= 1
    write(path, data)
    status, printed, _ = tfstats("check", out)
    assert (status, path.name in printed) == (1, True)


def test_an_export_does_not_build_on_a_damaged_dataset(out, tmp_path):
    nodes_file(out, 0).unlink()
    with pytest.raises(tfs.Error, match="is missing"):
        tfs.export(tmp_path / "a", out)


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["true", "run = 'resnet50'", "step > 3"])
def test_ops_streams_the_nodes_and_holds_only_the_kernels(tmp_path, condition):
    """DuckDB holds the right side of a join in memory, and turns a LEFT join into a RIGHT one to swap them."""
    db = tfs.export(DATA / "resnet50", tmp_path)
    ((_, plan),) = rows(db, f"EXPLAIN SELECT device, op, sum(dur_ns) FROM ops WHERE {condition} GROUP BY ALL")
    assert "Join Type: LEFT" in plan
