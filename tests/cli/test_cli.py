import csv
import io
import json
import os
import pty
import subprocess
import sys

import pytest
from support import CPU, DATA, op, parse, step, trace_event, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.answers.blocks import units

MLP = DATA / "traces/mlp_tf2.run_metadata.pb"
COMMAND = [sys.executable, "-m", "tfstats_arrow"]


@pytest.mark.slow
def test_summary_of_a_worked_example(tfstats, tmp_path):
    traces = [step((CPU, [op("x/a", "MatMul", 0, 1500 * n), op("b", "Add", 1500 * n, 500 * n)])) for n in (1, 2, 6)]
    write(tmp_path / "run/log", *(trace_event(number, trace) for number, trace in enumerate(traces)))
    status, out, err = tfstats("summary", "--full", tmp_path)
    assert (status, err) == (0, "")
    lines = [line.split() for line in out.splitlines()]
    assert ["run", "1", "3", "4.00", "ms", "2.00", "ms", "12.0", "ms"] in lines
    assert ["CPU:0", "6", "18.0", "ms"] in lines
    assert ["CPU:0", "MatMul", "3", "13.5", "ms", "75.0%"] in lines
    assert "no memory statistics" in out
    top = [
        row for row in json.loads(tfstats("summary", "--full", tmp_path, "--format", "json").out) if row["op"] == "Add"
    ]
    assert [(row["section"], row["total_ns"]) for row in top] == [("Top ops", 4_500_000)]


@pytest.mark.slow
def test_summary_fits_a_screen(tfstats):
    lines = tfstats("summary", DATA / "logs", DATA / "resnet50").out.splitlines()
    assert len(lines) <= 64
    assert max(map(len, lines)) <= 120


@pytest.mark.parametrize(
    ("ns", "text"),
    [(0, "0 ns"), (999, "999 ns"), (1247313000, "1.25 s"), (999_600, "1.00 ms"), (4 * 10**12, "4,000 s")],
)
def test_readable_durations(ns, text):
    assert units.duration(ns) == text


def test_sql_in_each_format(tfstats):
    query = "SELECT count(*) AS n, true AS n, 2::HUGEINT << 70 AS big, NULL AS no, [1] AS l FROM nodes"
    assert tfstats("sql", query, MLP, "--format", "csv").out == f"n,n,big,no,l\n31,true,{2**71},,[1]\n"
    assert json.loads(tfstats("sql", query, MLP, "--format", "json").out) == [
        {"n": 31, "n_": True, "big": 2**71, "no": None, "l": [1]}
    ]
    assert tfstats("sql", query, MLP).out.splitlines()[2].split() == ["31", "true", str(2**71), "NULL", "[1]"]
    assert tfstats("sql", "FROM threads", MLP, "--format", "json").out == "[]\n"
    assert tfstats("sql", "SELECT 1 / 0 AS x", MLP, "--format", "json").out == '[\n{"x": "Infinity"}\n]\n'


@pytest.mark.slow
def test_names_stay_text(tfstats, tmp_path):
    names = ["\x1b[2Jwiped\x9b\u202e", "=1+1", '[bold]a\nb,"c"', "\t@x"]
    path = write(tmp_path / "\x1b[31m/t", step((CPU, [op(name, "Add") for name in names])).SerializeToString())
    query = "SELECT name, run, -1 AS n FROM nodes"
    for arguments in (["summary"], ["sql", query], ["sql", query, "--format", "csv"], ["decode"], ["sql", "FROM \x1b"]):
        _, out, err = tfstats(*arguments, path)
        assert (out + err).replace("\n", "").isprintable()
    assert "[bold]a\\nb" in tfstats("summary", path).out
    cells = list(csv.reader(io.StringIO(tfstats("sql", query, path, "--format", "csv").out)))[2:]
    assert [(name, number) for name, _, number in cells] == [("'=1+1", "-1"), (names[2], "-1"), ("\\t@x", "-1")]
    assert [row["name"] for row in json.loads(tfstats("sql", query, path, "--format", "json").out)] == names


@pytest.mark.slow
def test_damage_warns_and_strict_stops(tfstats, tmp_path):
    path = write(tmp_path / "log", write_log(tmp_path / "log", range(3)).read_bytes()[:-1])
    status, out, err = tfstats("sql", "SELECT count(*) AS n FROM steps", path, "--format", "csv")
    assert (status, out) == (0, "n\n2\n")
    assert err.startswith(f"warning: {path}: at byte")
    assert "Damage" in tfstats("summary", path).out
    assert tfstats("summary", path, "--strict")[:2] == (2, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["summary", "missing"], "error: missing: no such file or folder"),
        (["sql", "SELECT nope FROM ops", MLP], 'error: Binder Error: Referenced column "nope"'),
        (["sql", MLP, "FROM ops"], "is a path. The query comes first"),
        (["sql", " ", MLP], "it is empty"),
        (["tables", "memory_peak"], "no table or view named 'memory_peak'; did you mean memory_peaks"),
        (["decode", DATA / "traces"], "name one file"),
        (["decode", DATA / "record.py"], "text of no kind"),
        (["export", MLP], "Missing option '-o'"),
        (["export", MLP, "-o", MLP], "error: "),
        (["nope"], "No such command"),
    ],
)
def test_a_job_that_cannot_be_done(tfstats, arguments, message):
    status, out, err = tfstats(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_tables(tfstats):
    listed = json.loads(tfstats("tables", "--format", "json").out)
    assert {("nodes", "table"), ("ops", "view")} <= {(row["name"], row["type"]) for row in listed}
    columns = {row["name"]: row["type"] for row in json.loads(tfstats("tables", "outputs", "--format", "json").out)}
    assert (columns["shape"], columns["dtype"]) == ("BIGINT[]", "VARCHAR")
    assert "device_ns" in tfstats("tables", "OPS").out
    assert max(map(len, tfstats("tables").out.splitlines())) <= 120


def test_help_has_a_whole_line_for_each_command(tfstats, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in tfstats("--help").out.partition("Commands:")[2]


@pytest.mark.slow
@pytest.mark.parametrize("command", [["summary"], ["export", "-o", "out"]])
def test_run_is_not_taken_for_a_filter(tfstats, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "logs/a/log", [1])
    assert "warning" not in tfstats(*command, "logs", "--run", "a").err
    write_log(tmp_path / "logs/b/log", [1])
    assert "pools all 2 runs into one, named 'a'. To read only" in tfstats(*command, "logs", "--run", "a").err
    assert "pools all 2 runs into one, named 'new'" in tfstats(*command, "logs", "--run", "new").err


@pytest.mark.slow
def test_a_diffs_screen_says_once_that_steps_are_too_few(tfstats, tmp_path):
    base, new = (write_log(tmp_path / name / "log", [number]) for name, number in (("base", 1), ("new", 5)))
    _, out, err = tfstats("diff", base, new)
    assert (out + err).count("each side needs") == 1
    assert any(line.split()[:2] == ["unknown", "a"] for line in out.splitlines())


def test_decode_gives_tensorflows_own_text(tfstats):
    text = (DATA / "traces/mlp_tf2.run_metadata.pbtxt").read_text()
    assert tfstats("decode", MLP).out == text
    assert parse("RunMetadata", text) == tfs.messages.RunMetadata.FromString(MLP.read_bytes())
    assert len(tfs.read(tfstats("decode", MLP, "--format", "json").out.encode()).nodes) == 31


def test_decode_an_event_file(tfstats, tmp_path):
    found = json.loads(tfstats("decode", write_log(tmp_path / "log", [3, 4]), "--format", "json").out)
    assert [(item["step"], item["tag"], list(item["message"])) for item in found] == [
        (3, "step_3", ["stepStats"]),
        (4, "step_4", ["stepStats"]),
    ]


def test_version_names_the_decoder(tfstats, monkeypatch):
    monkeypatch.setitem(sys.modules, "tfstats_arrow.decode.native", None)
    assert tfstats("--version") == (0, f"tfstats {tfs.__version__} (python decoder)\n", "")


@pytest.mark.slow
def test_a_pipe_as_input_and_a_closed_one_as_output():
    query = "FROM nodes, range(100000)"
    process = subprocess.Popen(
        [*COMMAND, "sql", query, "/dev/stdin", "--format", "csv"],
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
    )
    with process:
        process.stdin.write(MLP.read_bytes())
        process.stdin.close()
        assert process.stdout.readline().startswith(b"node_id,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 141)


@pytest.mark.slow
def test_a_long_read_shows_progress_on_a_terminal_only():
    eager = "from tfstats_arrow.cli import main, options; options._QUIET_SECONDS = 0; main()"
    command = [sys.executable, "-c", eager, "sql", "SELECT 1", str(DATA / "logs")]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"Reading" in os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
