"""Advice on recording fits the framework that wrote the files."""

import pytest
from support import CPU, DATA, op, step
from xspaces import PROFILES, ev, host, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

OWN_WORDS = {"session": "Session.run", "keras": "keras.callbacks", "function": "tf.profiler", "jax": "jax.profiler"}


@pytest.mark.parametrize(
    ("framework", "event"),
    [("session", "SessionRun"), ("keras", "train_function"), ("function", "EagerExecute"), ("jax", "PjitFunction(f)")],
)
def test_how_to_mark_steps(framework, event):
    notes = read(host(main=[ev(event, 0, 9), ev("a:Add", 1, 5)])).check()["message"].to_pylist()
    (how,) = [note for note in notes if "marks no steps" in note]
    assert [name for name, words in OWN_WORDS.items() if words in how] == [framework]


@pytest.mark.parametrize(
    "path",
    [PROFILES / "jax.xplane.pb", PROFILES / "keras.xplane.pb", DATA / "graphs/saved_model_tf2"],
    ids=lambda path: path.name,
)
def test_nobody_else_is_sent_to_a_session(tfstats, path):
    for command in ("summary", "check", "critical-path"):
        _, out, err = tfstats(command, path)
        assert "FULL_TRACE" not in out + err
        assert "Session.run" not in out + err


def test_a_session_is_told_its_option():
    assert "trace_level=FULL_TRACE" in " ".join(tfs.read(step((CPU, [op("a", "Add")]))).check()["message"].to_pylist())


def test_files_that_do_not_tell_get_every_way():
    summary = " ".join(str(tfs.read(tfs.messages.GraphDef(node=[{"name": "a", "op": "Add"}])).summary()).split())
    assert all(way in summary for way in ("tf.profiler", "profile_batch", "jax.profiler", "FULL_TRACE"))
