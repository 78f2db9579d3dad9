"""On each kind of report: the code prints its table's figures, findings have evidence, and the words are plain."""

import html
import json
import math
import re
import shlex

import pytest
from histories import write_history
from reports import unpacked, write_restart, write_run, write_sweep
from support import DATA, SHARED, needs_shared

import tfstats_arrow as tfs
from tfstats_arrow import cli
from tfstats_arrow.answers.analyses import PUBLIC
from tfstats_arrow.formats import TABLES

pytestmark = pytest.mark.slow
# Each input, with the titles that it is here for.
OURS = {
    "logs": ["Where the wall clock went", "Device utilisation", "Each step by cause", "Roofline of", "Scalars"],
    "profiles": ["Top host events"],
    "traces/two_cpu_tf115.run_metadata.pb": ["The longest on the path"],
    "graphs/saved_model_tf2": ["Signatures", "Functions"],
    "causes/keras_generator.xplane.pb.gz": ["Input pipeline"],
    "causes/jax_ragged.xplane.pb.gz": ["Compilations"],
    "xla/transformer": ["Top source lines", "XLA programs", "Memory over the program", "Rates of the ops"],
    "training/diverged": ["NaN", "Tensors with NaNs", "Tensors across checkpoints"],
    "training/sweep/units_32_lr_0.003": ["Hyperparameters", "epoch_loss"],
    "sharded/straggler": ["Collectives", "How long each device holds the others up"],
    "dumps/undonated": ["What could lower the peak"],
    "keras/mixed.keras": ["Scopes of", "Tensor values"],
}
THEIRS = {
    "corpus/profiles/gpu.xplane.pb": ["Top kernels", "What held the peak"],
    "corpus/profiles/tpu.xplane.pb": ["Top kernels", "Top source lines"],
    "corpus/timelines/gpu_with_memory.json": ["Top layers"],
    "cases/xla/dump": ["Costliest lines", "What holds the peak of the program"],
}


CODE = r'<details class="code"><summary>(?:SQL|Python)</summary><div><button[^>]*>Copy</button><pre>(.*?)</pre>'
NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"
HINTS = re.compile(
    "|".join(
        [
            r"`",
            r"\btfs\.",
            r"\bdb\.",
            " --[a-z]",
            "step_id",
            *(rf"\b{name}\b" for name in (*PUBLIC, *TABLES) if "_" in name),
        ]
    )
)


def printed_by(code, capsys):
    capsys.readouterr()
    if code.startswith("tfstats "):
        assert cli.run(shlex.split(code)[1:]) == 0, code
    else:
        exec(code, {})
    return capsys.readouterr().out


def check_snippets(page, capsys):
    """Run each snippet. A table's has to print each number of the rows that are shown, but for sums of the rest."""
    snippets = dict.fromkeys(re.findall(CODE, page, re.DOTALL))
    printed = {code: printed_by(html.unescape(code), capsys) for code in snippets}
    assert len(printed) > 2
    assert [code for code, text in printed.items() if len(text.splitlines()) < 2 or " rows x " in text] == []
    for data, code in re.findall(rf'data-table="(.*?)".*?{CODE}', page, re.DOTALL):
        table, numbers = unpacked(data), [float(text) for text in re.findall(NUMBER, printed[code])]
        shown = [row for row in table["rows"][: table["limit"]] if not re.search(r"\(\d+ other parts?\)", str(row))]
        values = [float(cell["value"]) for row in shown for cell in row if isinstance(cell, dict) and "value" in cell]
        lacking = [
            v for v in filter(math.isfinite, values) if not any(n == pytest.approx(v, 1e-4, 1e-6) for n in numbers)
        ]
        assert [value for value in lacking if value != 1 or table["columns"][0]["heading"] != "verdict"] == [], table[
            "title"
        ]


def check_findings(page):
    """Each has a link to a part that is there and open, and its badge has the share that its text has."""
    folded = "".join(re.findall("<section [^>]*><details>.*?</section>", page, re.DOTALL))
    for badge, text in re.findall('<div class="finding [^>]*><b>(.*?)</b>(.*?)</div>', page, re.DOTALL):
        parts = re.findall(r'href="#at=(\w+)', text)
        assert parts, text
        assert all(f'id="{part}"' in page and f'id="{part}"' not in folded for part in parts)
        if badge.endswith("% of time") and (shares := re.findall(r"(\d+%) of the time", text)):
            assert badge.split()[0] == shares[0]


def check_words(page):
    body = re.sub("<script>.*?</script>|<style>.*?</style>", "", page, flags=re.DOTALL)
    prose = html.unescape(re.sub("<pre>.*?</pre>|<[^>]*>", " ", body, flags=re.DOTALL))
    assert HINTS.findall(prose) == []
    packed = [json.dumps(unpacked(data)) for data in re.findall('data-(?:table|chart|step|index)="(.*?)"', body)]
    assert (
        re.findall(r"""[\s"'=(]/(?:home|tmp|usr|work|opt|root|mnt)/\S*""", " ".join([html.unescape(body), *packed]))
        == []
    )


def check(inputs, titles, folder, capsys, monkeypatch, baseline=None):
    monkeypatch.chdir(DATA if str(inputs).startswith((str(DATA), str(SHARED))) else folder)
    tfs.read(inputs).to_html(folder / "report.html", baseline=baseline and tfs.read(baseline))
    page = (folder / "report.html").read_text("utf-8")
    assert [title for title in titles if f"<b>{title}" not in page] == []
    check_snippets(page, capsys)
    check_findings(page)
    check_words(page)


@pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
@pytest.mark.parametrize(
    ("inputs", "titles"),
    [
        *(pytest.param(DATA / name, titles, id=name) for name, titles in OURS.items()),
        *(pytest.param(SHARED / name, titles, id=name, marks=needs_shared) for name, titles in THEIRS.items()),
    ],
)
def test_a_sample(inputs, titles, tmp_path, capsys, monkeypatch):
    check(inputs, titles, tmp_path, capsys, monkeypatch)


@pytest.mark.parametrize(
    ("new", "old", "title"),
    [
        ("edits/saving.xplane.pb.gz", "edits/base.xplane.pb.gz", "The mean wall clock of a step"),
        ("dumps/mlp_gathered", "dumps/mlp", "The change of jit_train_step, by line"),
        ("checkpoints/training/ckpt-200", "checkpoints/training/ckpt-100", "Tensors: the norm"),
    ],
)
def test_a_comparison(new, old, title, tmp_path, capsys, monkeypatch):
    check(DATA / new, [title], tmp_path, capsys, monkeypatch, DATA / old)


@pytest.mark.parametrize(("written", "title"), [(write_sweep, "Best of 36 trials"), (write_restart, "Restarts")])
def test_logs(written, title, tmp_path, capsys, monkeypatch):
    check(written(tmp_path / "logs"), [title], tmp_path, capsys, monkeypatch)


def test_a_dataset_with_a_trend(tmp_path, capsys, monkeypatch):
    logs = write_history(tmp_path / "logs", 12, lambda night: {"dense": 2000 * (night >= 7)})
    tfs.export(logs, tmp_path / "history", workers=1)
    check(tmp_path / "history", ["Changes between runs", "The last good run"], tmp_path, capsys, monkeypatch)


def test_a_baseline_and_odd_paths(tmp_path, capsys, monkeypatch):
    new, old = write_run(tmp_path / "it's <new> $HOME", 800), write_run(tmp_path / 'the "old"', 200)
    check(new, [], tmp_path, capsys, monkeypatch, old)


def test_files_far_from_the_report_go_by_the_ends_of_their_paths(tmp_path, monkeypatch):
    new, old = (tfs.read(write_run(tmp_path / side / "train", 200)) for side in ("new", "old"))
    monkeypatch.chdir("/")
    page = html.unescape(html.unescape(str(new.to_html(baseline=old))))
    assert "db = tfs.read('new/train')\nbaseline = tfs.read('old/train')" in page
    assert str(tmp_path) not in page


def test_the_options_of_the_read_are_kept():
    page = html.unescape(str(tfs.read(DATA / "logs", only="cnn_baseline").to_html()))
    assert "only=['cnn_baseline'])" in page
    assert "--only=cnn_baseline" in page
