"""Each query and each piece of Python in a report runs as it stands."""

import html
import re
import shlex

import pytest
from histories import write_history
from reports import write_run
from support import DATA, SHARED, needs_shared

import tfstats_arrow as tfs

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
    "keras/mixed.keras": ["Scopes of", "Tensor values"],
}
THEIRS = {
    "corpus/profiles/gpu.xplane.pb": ["Top kernels", "What held the peak"],
    "corpus/profiles/tpu.xplane.pb": ["Top kernels", "Top source lines"],
    "corpus/timelines/gpu_with_memory.json": ["Top layers"],
    "cases/xla/dump": ["Costliest lines", "What holds the peak of the program"],
}


def run_snippets(path, capsys):
    page = path.read_text("utf-8")
    snippets = re.findall(r"<summary>(SQL|Python)</summary><button[^>]*>Copy</button><pre>(.*?)</pre>", page, re.DOTALL)
    assert len(snippets) == page.count('<details class="code">') > 2
    command = shlex.split(html.unescape(re.search(r"<pre>(tfstats sql .*?)</pre></div></footer>", page)[1]))
    db = tfs.read(command[3:])
    for language, code in dict.fromkeys(snippets):
        if language == "SQL":
            assert db.sql(html.unescape(code)).fetchall(), code
        else:
            exec(html.unescape(code), {})
            assert capsys.readouterr().out, code


@pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
@pytest.mark.parametrize(
    ("inputs", "titles"),
    [
        *(pytest.param(DATA / name, titles, id=name) for name, titles in OURS.items()),
        *(pytest.param(SHARED / name, titles, id=name, marks=needs_shared) for name, titles in THEIRS.items()),
    ],
)
def test_on_each_sample_page(inputs, titles, tmp_path, capsys):
    tfs.read(inputs).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert [title for title in titles if f"<b>{title}" not in page] == []
    run_snippets(tmp_path / "report.html", capsys)


def test_on_the_page_of_a_dataset_with_a_trend(tmp_path, capsys, monkeypatch):
    logs = write_history(tmp_path / "logs", 12, lambda night: {"dense": 2000 * (night >= 7)})
    tfs.export(logs, tmp_path / "history", workers=1)
    monkeypatch.chdir(tmp_path)
    tfs.read("history").to_html("report.html")
    assert "<b>Changes between runs" in (tmp_path / "report.html").read_text("utf-8")
    run_snippets(tmp_path / "report.html", capsys)


def test_with_a_baseline_and_odd_paths_in_the_reports_own_folder(tmp_path, capsys, monkeypatch):
    new, old = write_run(tmp_path / "it's <new>", 800), write_run(tmp_path / 'the "old"', 200)
    tfs.read(new).to_html(tmp_path / "report.html", baseline=tfs.read(old))
    assert str(tmp_path) not in (tmp_path / "report.html").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    run_snippets(tmp_path / "report.html", capsys)


def test_the_options_of_the_read_are_kept(tmp_path):
    page = html.unescape(str(tfs.read(DATA / "logs", only="cnn_baseline").to_html()))
    assert "only=['cnn_baseline'])" in page
    assert "--only=cnn_baseline" in page
