"""Which files are read, and what their runs are called."""

import os
import shutil

import pytest
from support import CPU, DATA, row, rows, step, value, write, write_log

import tfstats_arrow as tfs

STEP = step((CPU, [row("a")])).SerializeToString()


def runs(*inputs, **options):
    return [run for (run,) in rows(tfs.read(*inputs, **options), "SELECT run FROM sources")]


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("logs/top", "logs/a/train/x", "logs/b/train/x", "logs/b/plugins/profile/today/x"):
        write(tmp_path / name, STEP)
    return tmp_path / "logs"


def test_a_run_is_the_folder_relative_to_the_one_named(logs):
    assert runs("logs") == runs("logs/a/..") == ["logs", "a/train", "b", "b/train"]
    assert runs("logs/a") == runs(logs / "a/train/x") == ["train"]
    assert runs("logs", run="mine") == ["mine"] * 4


def test_two_folders_never_share_a_run(logs):
    assert runs("logs/a/train", "logs/b/train") == runs("logs/*/train/x") == ["a/train", "b/train"]
    write(logs / "logs/x", STEP)
    assert len(set(runs("logs"))) == 5


def test_a_file_is_read_once_however_it_is_reached(logs):
    (logs / "link").symlink_to(logs / "top")
    (logs / "a/loop").symlink_to(logs)
    assert len(runs("logs", ["logs/top", "logs/**/x"])) == 4


def test_a_link_names_a_run_only_if_its_folder_is_elsewhere(logs):
    (logs / "a/latest").symlink_to("train")
    (logs / "a/other").symlink_to(logs / "b/train")
    assert runs("logs/a") == ["train", "other"]


def test_a_broken_link_is_reported(logs):
    (logs / "unmounted").symlink_to(logs / "nowhere")
    (logs / ".#lock").symlink_to(logs / "nowhere")
    for load in (tfs.read, lambda folder: tfs.export(folder, "out")):
        with pytest.warns(tfs.InputWarning, match="unmounted: cannot be read"):
            db = load(logs)
        assert (len(db.steps), value(db, "SELECT kind FROM problems")) == (4, "unreadable")


def test_files_are_in_natural_order(tmp_path):
    for number in (10, 9, 100):
        write(tmp_path / f"step_{number}.pb", STEP)
    assert rows(tfs.read(tmp_path), "SELECT parse_filename(path) FROM sources") == [
        (f"step_{number}.pb",) for number in (9, 10, 100)
    ]


def test_unrelated_files_are_passed_over_unless_named(logs):
    write(logs / "notes.txt", "name: my run\n")
    write(logs / "package.json", '{"version": "1.0", "name": "x"}')
    write(logs / "tokenizer.json", '{"version": "1.0", "model": {"vocab": {"op": 404}}}')
    write(logs / ".ipynb_checkpoints/top", STEP)
    write(logs / ".hidden", STEP)
    os.mkfifo(logs / "pipe")
    db = tfs.read(logs)
    assert (len(db.steps), len(db.problems)) == (5, 0)
    with pytest.raises(tfs.Error, match=r"notes\.txt"):
        tfs.read(logs, logs / "notes.txt")


@pytest.mark.parametrize("name", ["model.index.gz", "model.ckpt-100.gz", "timeline_3.json"])
def test_a_file_that_is_named_like_ours_leaves_a_note(logs, name):
    write(logs / name, "something else")
    assert rows(tfs.read(logs), "SELECT parse_filename(path), severity FROM problems") == [(name, "note")]


def test_a_dataset_inside_a_folder_does_not_double_it(logs):
    tfs.export(logs, logs / "out")
    assert len(tfs.read(logs).steps) == 4


def test_a_cut_file_among_others_is_skipped(logs):
    write(logs / "cut.pb", STEP[:-2])
    with pytest.warns(tfs.InputWarning, match="cut.pb"):
        assert len(tfs.read(logs / "cut.pb", logs / "top").steps) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing", "missing: no such file"),
        ("*.none", "nothing matches"),
        (".", "found no file"),
        ([], "no input"),
        (5, "a int"),
        ("node {\n}\n", "pass it as bytes"),
        ("a\0/*", "pass it as bytes"),
        (tfs.messages.Event(step=1), "pass the path of its event file"),
    ],
)
def test_nothing_to_read(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfs.Error, match=message):
        tfs.read(source)


def test_awkward_paths(tmp_path):
    folder = tmp_path / 'it\'s [a] "é" *'
    db = tfs.read(str(write_log(folder / "x", [1]).parent))
    assert rows(db, "SELECT run, path FROM sources") == [(folder.name, str(folder / "x"))]
    assert runs(write(tmp_path / os.fsdecode(b"\xff") / "x", STEP)) == ["\\xff"]
    db = tfs.read(shutil.copytree(DATA / "checkpoints/v2_sharded", tmp_path / os.fsdecode(b"\xfe")))
    assert value(db, "SELECT DISTINCT parse_dirpath(path, 'forward_slash') FROM tensor_slices") == f"{tmp_path}/\\xfe"


def test_the_same_bytes_twice_are_two_sources():
    assert value(tfs.read(STEP, bytearray(STEP), memoryview(STEP)), "SELECT count(DISTINCT uri) FROM sources") == 3


def test_progress_rises_to_the_total(tmp_path):
    total = sum(write_log(tmp_path / name, range(3)).stat().st_size for name in "ab")
    seen = []
    tfs.read(tmp_path, progress=lambda *state: seen.append(state))
    assert seen == sorted(seen)
    assert seen[0][0] < seen[-1][0] == seen[-1][1] == total
