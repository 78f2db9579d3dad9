"""The files of neighbouring tools are refused by name."""

import gzip
import io
import json
import zipfile

import pytest
from support import SHARED, needs_shared, record, rows, write
from xspaces import PROFILES

import tfstats_arrow as tfs


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return buffer.getvalue()


PROCESS = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
TORCH = json.dumps({"schemaVersion": 1, "traceEvents": [{"ph": "X", "cat": "cpu_op", "name": "aten::mm"}, PROCESS]})
HOROVOD = b"""[
{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "DistributedAdam_Allreduce/dense_kernel_0"}},
{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 51, "pid": 1},
"""
RIEGELI = bytes.fromhex("83af70d10d884a3f 0000000000000000 4000000000000000 91bac23c9287e1a9") + bytes(32)
GGUF = b"GGUF\x03\0\0\0"
NOTES = "SELECT path, message FROM problems WHERE kind = 'unrecognised' AND severity = 'note' ORDER BY path"
FILES = [
    (TORCH.encode(), "Chrome trace"),
    (gzip.compress(TORCH.encode()), "Chrome trace"),
    (b'[{"name": "aten::add", "ph": "X", "ts": 1, "pid": "CPU functions"}]', "Chrome trace"),
    (json.dumps({"displayTimeUnit": "ns", "traceEvents": [PROCESS]}).encode(), "neither TensorFlow nor JAX"),
    (HOROVOD, "Chrome trace"),
    (b"\x89HDF\r\n\x1a\n\0\0\0\0", "HDF5"),
    (zipped("model/data.pkl"), "PyTorch checkpoint"),
    (zipped("notes.txt"), "archive"),
    (b"module @jit_step attributes {mhlo.num_partitions = 4 : i32} {\n", "use lowered.compile()"),
]


@pytest.mark.parametrize(("content", "what"), FILES, ids=[what for _, what in FILES])
def test_the_message_says_what_it_is(tfstats, tmp_path, content, what):
    status, _, err = tfstats("summary", write(tmp_path / "file", content))
    assert status == 2
    assert what in err


@pytest.mark.slow
@needs_shared
def test_a_tfprof_profile(tfstats):
    assert "a tfprof profile" in tfstats("summary", SHARED / "corpus/refused/tfprof_profile_0").err


def notes_on(folder, files):
    """By file, what is said of those that lie in a folder beside a profile."""
    for name, content in files.items():
        write(folder / name, content)
    write(folder / "vm.xplane.pb", (PROFILES / "jax.xplane.pb").read_bytes())
    db = tfs.read(folder, strict=True)
    assert rows(db, "SELECT format FROM sources WHERE format IS NOT NULL") == [("xspace",)]
    return {path.removeprefix(f"{folder}/"): message for path, message in rows(db, NOTES)}


def test_in_a_folder_each_model_and_trace_is_a_note(tmp_path):
    named = {"abcdefghijklmnopqrstuvwxyz"[number]: each for number, each in enumerate(FILES)}
    notes = notes_on(tmp_path, {name: content for name, (content, _) in named.items()})
    expected = {name: what for name, (_, what) in named.items() if what not in ("archive", "use lowered.compile()")}
    assert notes.keys() == expected.keys()
    assert all(what in notes[name] for name, what in expected.items())


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("host.xplane.riegeli", RIEGELI, "named like a model or a profile"),
        ("model/saved_model.cpb", RIEGELI, "named like a model"),
        ("net.onnx", b"\x08\x08\x12\x07pytorch\x1a\x032.1", "named like a model"),
        ("net.pt", b"\x80\x02\x8a\x0al\xfc", "PyTorch checkpoint"),
        ("net.h5", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("net.keras", b"", "empty"),
        ("model.tar.gz", gzip.compress(bytes(257) + b"ustar"), "archive"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_some_are_known_by_their_name(tmp_path, name, content, what):
    assert what in notes_on(tmp_path, {name: content})[name]


def test_what_is_neither_a_model_nor_a_trace_goes_unmentioned(tfstats, tmp_path):
    assert tfstats("timeline", PROFILES / "jax.xplane.pb", "-o", tmp_path / "ours.json").status == 0
    files = {"README.md": "# Notes", "config.json": '{"lr": 1}', "train.array_record": RIEGELI, "a.zip": zipped("a")}
    assert notes_on(tmp_path, files) == {}


MANY = {f"epoch_{number}.gguf": GGUF for number in (2, 10, 11)} | {"best.gguf": GGUF}


def test_one_note_stands_for_a_numbered_series(tmp_path):
    notes = notes_on(tmp_path, MANY)
    assert {name: "one of 3" in message for name, message in notes.items()} == {
        "best.gguf": False,
        "epoch_2.gguf": True,
    }


@pytest.mark.slow
def test_an_export_has_the_same_notes_and_no_further_runs(tmp_path):
    notes_on(tmp_path / "logs", MANY)
    tfs.export(tmp_path / "logs", tmp_path / "dataset", workers=1)
    in_memory, stored = tfs.read(tmp_path / "logs"), tfs.read(tmp_path / "dataset")
    assert rows(stored, NOTES) == rows(in_memory, NOTES)
    assert rows(stored, "SELECT run FROM runs") == rows(in_memory, "SELECT run FROM runs") == [("logs",)]


def test_a_file_that_we_read_does_not_stand_for_one_named_like_it(tmp_path):
    write(tmp_path / "run1.json", (PROFILES / "session.timeline.json").read_bytes())
    write(tmp_path / "run2.json", TORCH)
    ((path, message),) = rows(tfs.read(tmp_path), NOTES)
    assert path.endswith("run2.json") and "PyTorch" in message


def test_a_folder_of_nothing_else_is_refused_for_what_it_is(tmp_path):
    write(tmp_path / "1/default/manifest.ocdbt", b"\x0c\xdb\x3a\x2a")
    with pytest.raises(tfs.Error, match="Orbax"):
        tfs.read(tmp_path)


def test_the_debuggers_files_are_one_note_and_no_damage(tmp_path):
    time = b"\x09" + bytes(8)
    files = {
        "tfdbg_events.17.vm.metadata": record(time + b"\x1a\x17\x0a\x062.22.0\x12\x0ddebug.Event:1"),
        "tfdbg_events.17.vm.source_files": record(time + b"\x22\x06\x0a\x04host"),  # the number of Event's graph
        "tfdbg_events.17.vm.execution": b"",
    }
    (message,) = notes_on(tmp_path, files).values()
    assert "debugger" in message
