"""Recordings that each have one planted cause. `data/causes/record.py` tells which."""

import pytest
from support import DATA, SHARED, needs_shared
from timed_steps import figures_without_evidence

import tfstats_arrow as tfs

PLANTED = {
    "jax_logging": ("host", "write_metrics (record.py:123) keeps CPU:0 waiting"),
    "jax_ragged": ("compile", "argument 1 (x): [200, 512] to [100, 512]"),
    "jax_sort": ("hot_node", "loss_of (record.py:143)"),
    "keras_crowded": ("input", "augment (ParallelMapV2)"),
    "keras_generator": ("input", "reader (Generator)"),
    "keras_interleave": ("input", "parse (Map)"),
    "keras_retrace": ("compile", "scaled_loss is traced 6 times"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTED)
def test_the_first_finding_names_it(name):
    kind, words = PLANTED[name]
    db = tfs.read(DATA / f"causes/{name}.xplane.pb.gz")
    (finding,) = db.findings().to_pylist()
    assert finding["kind"] == kind
    assert words in finding["text"]
    assert figures_without_evidence(db, finding) == []


# The reason and the function, as each folder's `record.py` plants them, and a word of the remedy.
SHARED_CAUSES = {
    "argsort/marked_py": ("slow_op", "loss_fn", "argmax"),
    "collector/marked_py": ("gc", "log_metrics", "gc.freeze"),
    "evaluation/marked_py": ("evaluation", "evaluate", "less often"),
    "grain_loader/marked_py": ("loader", "decode", "Grain"),
    "nnx_overhead/marked_py": ("nnx", "train", "nnx.split"),
    "no_donation/marked_py": ("donation", "update", "donate_argnums"),
    "run_eagerly/callback": ("eager", None, "run_eagerly"),
    "saving/marked_py": ("checkpoint", "save_checkpoint", "Orbax"),
    "tf_data_for_jax/callback": ("loader", None, "num_parallel_calls"),
    "tiny_steps/callback": ("dispatch", None, "steps_per_execution"),
    "unjitted_update/bare_py": ("eager", "eager_step", "jax.jit"),
}


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED_CAUSES)
def test_the_first_finding_has_the_reason_the_function_and_the_remedy(name):
    db = tfs.read(SHARED / "cases/causes" / name)
    first = db.findings().to_pylist()[0]
    assert (first["reason"], first["function"]) == SHARED_CAUSES[name][:2]
    assert SHARED_CAUSES[name][2] in first["remedy"]
    assert figures_without_evidence(db, first) == []


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["mlp/marked_py", "transformer/marked_py", "nnx/marked_nopy", "keras/around", "keras_on_jax/callback"]
)
def test_a_healthy_run_is_called_so(name):
    assert str(tfs.read(SHARED / f"cases/causes/healthy_{name}").summary()).startswith("Healthy.")


@needs_shared
@pytest.mark.slow
def test_a_server_that_waited_for_its_request_before_the_work_is_not_slow():
    kinds = tfs.read(SHARED / "corpus/accelerators/tpu_serving").findings()["kind"].to_pylist()
    assert not {"host", "idle", "input"} & set(kinds)
