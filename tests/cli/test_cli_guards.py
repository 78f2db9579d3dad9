"""Whatever a file holds or is called, and however a command is stopped, the terminal and the disk come to no harm."""

import csv
import io
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import CPU, DATA, EPOCH_US, op, step, trace_event, write

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

NAME = "=1+1/../../'\"{0}`;--\x1b[2J\x9b\u202e\r<b>"
FOLDER = "é [a] 'b' \"c\" {0} *? %20 #\x1b[31m"


def trace(number, us):
    records = [{"alloc_micros": EPOCH_US, "alloc_bytes": 2**30}]
    memory = [{"allocator_name": NAME, "total_bytes": 2**30, "allocation_records": records}]
    ops = [op(NAME, "@Op\x1b", 0, us, memory=memory), op("b", "Add", us, 5, NAME)]
    costs = {"node": [{"name": NAME, "device": NAME, "compute_cost": 1}]}
    return trace_event(number, step((CPU, ops), (NAME, [op(NAME, "Add")])), cost_graph=costs)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Awkward names in awkward folders: two runs, one of them damaged, a graph and checkpoints."""
    root = tmp_path_factory.mktemp("guards") / FOLDER
    write(root / f"=old{FOLDER}/log\x1b", *(trace(number, 100) for number in range(12)))
    write(root / f"=new{FOLDER}/log\x1b", *(trace(number, 900) for number in range(12)), trace(12, 1)[:-1])
    node = {"name": NAME, "op": "Placeholder", "device": NAME, "input": [NAME + "?"]}
    write(root / "graph/g\x1b", tfs.messages.GraphDef(node=[node], versions={"producer": 1}).SerializeToString())
    shutil.copytree(DATA / "checkpoints/training", root / "ckpt\x1b")
    tfs.export(root / f"=old{FOLDER}", root / "dataset")
    return root


OLD, NEW, CKPT = f"=old{FOLDER}", f"=new{FOLDER}", "ckpt\x1b"
PRINTING = [
    (0, "summary", "."),
    (0, "summary", "graph"),
    (0, "summary", "dataset"),
    (1, "check", "."),
    (0, "sql", "FROM nodes JOIN allocations USING (node_id)", NEW),
    (1, "diff", "dataset", NEW),
    (1, "diff", f"{CKPT}/ckpt-100", f"{CKPT}/ckpt-300"),
    (0, "critical-path", NEW),
    (0, "critical-path", "--show=slack", NEW),
    (0, "critical-path", "--show=costs", NEW),
]
OTHERS = [
    (0, "decode", f"{NEW}/log\x1b"),
    (0, "export", NEW, "-o", "OUT"),
    (0, "compact", "dataset"),
    (0, "timeline", NEW, "-o", "OUT"),
    (0, "report", ".", "--baseline", OLD, "-o", "OUT"),
    (0, "tensors", f"{CKPT}/ckpt-100", "-o", "OUT"),
    (2, "tensors", CKPT, "-o", "OUT"),
    (2, "summary", "--strict", NEW),
    (2, "summary", "missing\x1b"),
    (2, "diff", OLD, NEW, NEW),
    (2, "sql", "SELECT name::INT FROM nodes", OLD),
]


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("case", PRINTING + OTHERS, ids=lambda case: case[1])
def test_a_command_takes_any_path_and_prints_only_text(tfstats, place, tmp_path, case):
    status, *words = case
    output, before = tmp_path / FOLDER, files_in(place.parent)
    paths = {"OUT": output, "missing\x1b": place / "missing\x1b"}
    arguments = [
        paths.get(w) or (place / w if w.startswith((OLD, NEW, CKPT, ".", "graph", "data")) else w) for w in words
    ]
    done = tfstats(*arguments)
    assert done.status == status, done.err
    assert (done.out + done.err).replace("\n", "").isprintable()
    assert list(tmp_path.iterdir()) == [output] * ("OUT" in words and not status)
    assert files_in(place.parent) == before
    if case in PRINTING:
        out = tfstats(*arguments, "--format", "csv").out
        cells = {cell for row in csv.reader(io.StringIO(out)) for cell in row}
        assert out.count("\n") > 1
        assert out.replace("\n", "").isprintable()
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def started(prelude, *arguments):
    """Start a command in a process group of its own, as a terminal would. An alarm ends one that hangs."""
    program = f"import os, signal, sys\nsignal.signal(2, signal.default_int_handler)\nsignal.alarm(300)\n{prelude}\n"
    command = [sys.executable, "-c", program + "from tfstats_arrow.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)


AT_IMPORT = """
class Finder:
    def find_spec(self, name, *_):
        if name == {!r}:
            try:
                signal.raise_signal(2)
            except KeyboardInterrupt:
                failed = ImportError("initialization failed")  # as an extension has it
            raise failed
sys.meta_path.insert(0, Finder())"""
AT_PROGRESS = """
import contextlib, threading
from tfstats_arrow.cli import options
def ctrl_c(*_):
    os.killpg(0, 2)
    while True:
        threading.Event().wait(0.01)
options.progress_bar = lambda: contextlib.nullcontext(ctrl_c)"""


@pytest.mark.parametrize(
    ("prelude", "command"),
    [(AT_IMPORT.format("click"), "report"), (AT_IMPORT.format("duckdb"), "report")]
    + [(AT_PROGRESS, command) for command in ("report", "export")],
    ids=["at the start", "in an extension", "reading", "exporting"],
)
def test_ctrl_c_ends_quietly_and_leaves_nothing(tmp_path, prelude, command):
    with started(prelude, command, DATA / "logs", "-o", tmp_path / "out") as process:
        assert process.communicate() == (b"", b"")
    assert process.returncode == -signal.SIGINT
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_ends_an_endless_query():
    query = f"COPY (FROM range({10**18})) TO '/dev/stdout' (FORMAT csv)"
    with started("", "sql", query, DATA / "traces/mlp_tf2.run_metadata.pb") as process:
        assert process.stdout.read(1)
        os.killpg(process.pid, signal.SIGINT)
        while process.stdout.read(1 << 16):
            pass
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGINT)


@pytest.mark.parametrize("arguments", [["--help"], ["summary", DATA / "traces/mlp_tf2.run_metadata.pb"]])
def test_a_pipe_that_is_closed_from_the_start_ends_quietly(arguments):
    with started("reading, writing = os.pipe(); os.close(reading); os.dup2(writing, 1)", *arguments) as process:
        assert (process.communicate()[1], process.returncode) == (b"", 141)
