"""The recipes of docs/architecture.md, followed in a copy of the package: one module and one listing each."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import ROOT, write, write_log

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow
MANUAL = (ROOT / "docs/architecture.md").read_text()
RECIPES = re.findall(r"```python\n# ([\w/]+)/bench\.py\n(.*?)```", MANUAL, re.DOTALL)
COLUMN_EDITS = re.findall(r"^-( .*\n)((?:\+ .*\n)+)", MANUAL[MANUAL.index("```diff") :], re.MULTILINE)
CASES = "SELECT run, suite, name, dur_ns FROM bench_cases JOIN bench_suites USING (suite_id) ORDER BY ALL"


class Extended:
    """Runs commands from the copy."""

    def __init__(self, folder):
        self.package = shutil.copytree(Path(tfs.__file__).parent, folder / "tfstats_arrow")
        assert [listing for listing, _ in RECIPES] == ["formats", "answers/analyses"]
        for (listing, code), (listed, member) in zip(
            RECIPES, [("FORMATS", "FORMAT"), ("ANALYSES", "ANALYSIS")], strict=True
        ):
            write(self.package / listing / "bench.py", code)
            added = f"from tfstats_arrow.{listing.replace('/', '.')} import bench\n\n{listed} = (\n    bench.{member},"
            self.edit(f"{listing}/__init__.py", f"{listed} = (", added)

    def edit(self, name, old, new):
        text = (self.package / name).read_text()
        assert text.count(old) == 1
        write(self.package / name, text.replace(old, new))
        shutil.rmtree((self.package / name).with_name("__pycache__"), ignore_errors=True)

    def __call__(self, *arguments):
        done = self._run(*arguments)
        return done.stdout + done.stderr

    def _run(self, *arguments):
        # Without `site`, an editable install cannot redirect the import to the original.
        paths = os.pathsep.join([str(self.package.parent), *filter(None, sys.path)])
        command = [sys.executable, "-S", "-m", "tfstats_arrow", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": paths})
        assert done.returncode == 0, done.stderr
        return done

    def rows(self, query, path):
        printed = self._run("sql", query, path, "--format", "json").stdout
        return [tuple(row.values()) for row in json.loads(printed)]

    def cases(self, path):
        return self.rows(CASES, path)


@pytest.fixture
def extended(tmp_path):
    return Extended(tmp_path / "copy")


def test_a_new_format_and_analysis_show_on_every_page(extended, tmp_path):
    logs = write(tmp_path / "logs/a/times", "#bench\n<conv> small 1000\n<conv> large 8000\nsum all 1000\n").parents[1]
    assert extended.cases(logs) == [
        ("a", "<conv>", "large", 8000),
        ("a", "<conv>", "small", 1000),
        ("a", "sum", "all", 1000),
    ]
    summary = extended("summary", logs)
    assert re.search(r"Suites\n.*\n.*\n +a +<conv> +9.00 us +90.0%", summary)
    assert "a (9.00 us, 90%): <conv> takes most of the time." in summary
    extended("report", logs, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(r"<h2>Findings</h2>.*&lt;conv&gt; takes most.*<h2>Benchmarks</h2>.*>9.00 us</td>", page, re.DOTALL)
    assert "How long each suite took: 2 suites." in extended("check", logs)
    assert "No benchmark was found. Run one" in extended("check", write_log(tmp_path / "other/events", [0]))


def test_its_tables_are_exported_merged_and_refreshed(extended, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    write(tmp_path / "logs/a/times", "#bench\nconv small 1\nsum all 2\n")
    write(tmp_path / "logs/b/times", "#bench\nconv small 3\n")
    write_log(tmp_path / "logs/b/events", [0])

    # A release without the format passed these files over.
    tfs.export(tmp_path / "logs", first, workers=1)
    extended("export", tmp_path / "logs", "-o", first, "--workers", 1)
    assert extended.cases(first) == [("a", "conv", "small", 1), ("a", "sum", "all", 2), ("b", "conv", "small", 3)]

    write(tmp_path / "logs/a/times", "#bench\nconv large 40\n")
    extended("export", tmp_path / "logs", "-o", first, "--workers", 1)
    assert sorted(pq.read_table(first / "bench_cases")["dur_ns"].to_pylist()) == [1, 2, 3, 40]

    extended("export", write(tmp_path / "more/c/times", "#bench\nsum all 5\n"), "-o", second, "--workers", 1)
    extended("export", first, "-o", second)
    assert sorted((run, ns) for run, *_, ns in extended.cases(second)) == [
        ("a", 1),
        ("a", 2),
        ("a", 40),
        ("b", 3),
        ("c", 5),
    ]

    # A later reader finds that the times were microseconds. The event file is none of its business.
    extended.edit("formats/bench.py", "int(ns)", "1000 * int(ns)")
    extended.edit("formats/bench.py", "revision=1", "revision=2")
    for command in ("summary", "check"):
        assert "An older reader wrote 4 sources" in extended(command, second)
    extended("export", "--refresh", "-o", second, "--workers", 1)
    assert sorted(ns for *_, ns in extended.cases(second)) == [1, 2, 3000, 5000, 40_000]
    assert "An older reader wrote 1 source " in extended("summary", second)


def test_a_new_column_is_null_in_a_dataset_until_it_is_refreshed(extended, tmp_path):
    dataset, query = tmp_path / "dataset", "SELECT line FROM bench_cases ORDER BY dur_ns"
    extended("export", write(tmp_path / "a/times", "#bench\nconv small 9\nsum all 2\n"), "-o", dataset, "--workers", 1)
    assert len(COLUMN_EDITS) == 3
    for old, new in COLUMN_EDITS:
        extended.edit("formats/bench.py", old, re.sub(r"(?m)^\+", "", new))
    assert extended.rows(query, dataset) == [(None,), (None,)]
    extended("export", "--refresh", "-o", dataset, "--workers", 1)
    assert extended.rows(query, dataset) == [(3,), (2,)]
