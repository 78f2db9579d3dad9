"""A short, seeded run of each fuzzer."""

import shutil
import subprocess

import pytest
from fuzzing import run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("text", 3000),
        ("records", 300),
        ("messages", 150),
        ("events", 60),
        ("xspace", 20),
        ("trace_json", 20),
        ("shapes", 20),
        ("summaries", 100),
        ("programs", 60),
        ("hlo_text", 60),
        ("checkpoints", 100),
        ("keras", 40),
    ],
)
def test_any_input_gives_tables_or_an_error(target, count):
    outcomes = run(target, count)
    assert outcomes[True] and outcomes[False], "some inputs should get through, and some not"


@pytest.mark.slow
def test_the_core_under_sanitizers(tmp_path):
    probe = ["c++", "-fsanitize=address,undefined", "-xc++", "-", "-o", tmp_path / "probe"]
    if not shutil.which("c++") or subprocess.run(probe, input=b"int main() {}").returncode:
        pytest.skip("there is no compiler with ASan and UBSan")
    outcomes = run("core", 10_000)
    assert outcomes[True] > 1000 < outcomes[False]
