"""The notebooks run, their conclusions hold, and what is committed reads well on a code host."""

import re

import nbformat
import pytest

from notebooks.refresh import NOTEBOOKS, execute

# What each notebook says in words, as code that runs after its last cell.
CLAIMS = {
    "1-first-look": """
        one = lambda query: db.sql(query).fetchall()[0][0]
        assert 0.79 < one("SELECT sum(device_share) FROM time_by_op WHERE op LIKE '%Conv2D%'") < 0.81
        assert one("SELECT max(device_share) FROM time_by_node") < 0.03
        assert round(one("SELECT device_share FROM time_by_scope WHERE scope = 'gradients'"), 2) == 0.75
        work = db.sql("SELECT op, sum(flops), sum(dur_ns) FROM flops WHERE op ~ '.*Conv2D.*' GROUP BY 1 ORDER BY 1")
        *gradients, (_, flops, ns) = work.fetchall()
        assert [0.95 < own / flops <= 1 and own / took < 0.55 * flops / ns for _, own, took in gradients] == [True] * 2
        assert one('''SELECT count(DISTINCT a.node_id) FROM ops a JOIN ops b USING (step_id)
                      WHERE a.op = 'Conv2DBackpropFilter' AND b.op = 'Conv2DBackpropInput'
                        AND a.start_ns < b.start_ns + b.dur_ns AND b.start_ns < a.start_ns + a.dur_ns''') > 32 * 53 / 2
    """,
    "2-regression": """
        assert set(noise.verdict) == {"same"}
        assert worse[worse.subject == "node"].name.tolist() == ["pool1/MaxPool"]
        assert attrs.text.tolist() == ["[1, 2, 2, 1]", "[1, 13, 13, 1]"]
        assert round(pool.new / pool.base) == 11
        assert [round(replay[key].median() / 1e6) for key in ("step_ns", "replayed_ns")] == [23, 20]
    """,
    "3-memory-and-critical-path": """
        assert holders.op.tolist()[:2] == ["_FusedConv2D", "FusedBatchNormV3"] and holders.percent[:2].sum() == 80
        assert faster.on_path_ns.idxmax() == "Conv2DBackpropFilter"
        said = (faster.loc[["Conv2DBackpropFilter", "_FusedConv2D"], ["on_path_ns", "saved_ns"]] / 1e6).round()
        assert said.values.tolist() == [[554, 173], [342, 166]]
    """,
    "4-graph-costs-checkpoint": """
        assert fused.written_op.tolist() == ["BiasAdd", "Conv2D", "Relu"] and fused.ran_op[2] == "_FusedConv2D"
        assert list(map(list, weights.in_graph)) == list(map(list, weights.in_checkpoint))
        assert (len(weights), weights.num_elements.sum(), weights.not_finite.sum()) == (2, 8704, 0)
    """,
    "5-dataset": """
        assert (change.run, change.commit, change.name) == (f"11-{nights.FIRST_SLOW_DAY}", "ab897fb", "pool1/MaxPool")
        assert 0.62 < change.change_share < 0.72 and 0.3 < change.explained_share < 0.4
        assert worse[worse.subject == "node"].name.tolist() == ["pool1/MaxPool"]
        assert attrs.text.tolist() == ["[1, 2, 2, 1]", "[1, 13, 13, 1]"]
        assert fastest[fastest.index >= change.run].min() > 5 * fastest[fastest.index < change.run].max()
    """,
    "6-sweep-and-nan": """
        loss, step = (trials.pivot(index="units", columns="lr", values=name) for name in ("final_loss", "step_ms"))
        assert (loss[0.0003] / loss[0.003]).min() >= 6 > (loss.loc[32] / loss.loc[1024]).max() > 1
        assert (step.loc[1024] / step.loc[32]).min() > 10
        assert "from step 13 on" in story.text[0] and story.text[1].endswith("ckpt-8.")
        nans = nans.set_index("label")
        assert nans["12"][nans["12"] > 0].to_dict() == {"sequential/mix/kernel": 1}
        assert (nans["8"] == 0).all() and (nans["16"] > 0).all()
    """,
    "7-jax-slow-step": """
        (slow, usual), = db.sql("SELECT max(dur_ns) FILTER (step = 5), median(dur_ns) FROM counted_steps").fetchall()
        assert slow > 10 * usual
        assert lines.line.tolist()[:3] == [26, 24, 33] and lines.times_the_flops.tolist()[:3] == [39, 36, 6]
        assert programs["shape"].tolist() == ["int32[4,64]", "int32[4,384]"] and programs.peak_mib.tolist() == [4, 42]
        assert holders.line.tolist()[:3] == [25] * 3 and holders.percent[:3].sum() > 60
    """,
    "8-sharded-step": """
        (base,), (edited,) = db.sql("SELECT avg(mfu) FROM mfu_at(150e9, 10e9) GROUP BY run ORDER BY run").fetchall()
        assert round(base / edited) == 5 and losses.gathered.collective > 0.5
        assert (planned.opcode[0], planned.is_inserted[0]) == ("all-gather", True)
        assert "(train.py:10) and train.py:12" in finding["text"] and "load_batch" in late["text"]
        assert [device[:5] for device in lags.device[lags.is_straggler & (lags.late_steps == 8)]] == ["host1"] * 2
    """,
}
each = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def test_each_notebook_has_its_claims():
    assert [path.stem for path in NOTEBOOKS] == list(CLAIMS)


@pytest.mark.slow
@each
def test_it_runs_and_its_conclusion_holds(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # IPython and JupySQL keep their settings there
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem].lstrip("\n")))
    outputs = [output for cell in execute(notebook).cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


@each
def test_its_outputs_are_small_and_static(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    shown = [(kind, data) for cell in cells for output in cell.outputs for kind, data in output.data.items()]
    assert {kind for kind, _ in shown} == {"text/plain", "text/html", "image/png"}
    assert not any(
        re.search(r"<script|(?<![\w.])/(tmp|home|root|Users)/", text) for kind, text in shown if "text" in kind
    )
    assert path.stat().st_size < 150_000
