"""A file may give other rows only under a new `revision`, or `export --refresh` would leave the old rows in datasets.

revisions.json records each sample's revisions and a digest of its rows. After raising a revision or adding a sample,
renew it with `python tests/formats/test_revisions.py`, which refuses other rows under the same revisions.
"""

import hashlib
import json
import math
import sys
import zlib
from pathlib import Path

import pytest

import tfstats_arrow as tfs
from tfstats_arrow.formats import FORMAT_OF_KIND, FORMATS, TABLES

ROOT = Path(__file__).resolve().parents[2]
RECORDED = Path(__file__).with_name("revisions.json")
RENEW = "python tests/formats/test_revisions.py"
SAMPLES = {
    "events": [
        "data/logs/cnn_baseline/events.out.tfevents.1798194686.host",
        "data/profiles/function/events.out.tfevents.1798202164.vm.13074.0.v2",
    ],
    "traces": [
        "data/traces/edge_cases_tf115.run_metadata.pb",
        "data/traces/tf2_function.run_metadata.pb",
        "data/profiles/session.timeline.json",
    ],
    "xspace": ["data/profiles/keras.xplane.pb", "data/causes/keras_retrace.xplane.pb.gz"],
    "trace_json": ["tests/formats/trace_json/jax/host.trace.json.gz"],
    "graphs": ["data/graphs/consts_tf2.graph_def.pb", "data/graphs/saved_model_tf2/saved_model.pb"],
    "hlo": ["data/xla/programs/host.xplane.pb.gz", "data/dumps/loops/module_0000.jit_step.cpu_after_optimizations.txt"],
    "checkpoints": [
        "data/checkpoints/v1_dtypes/model.ckpt",
        "data/checkpoints/v2_sharded/model.ckpt.index",
        "data/checkpoints/keras3/c-1.index",
    ],
    "keras": ["data/keras/mixed.keras", "data/keras/custom.weights.h5", "data/keras/legacy.h5"],
    "orbax": ["data/jax_weights/orbax/200/_CHECKPOINT_METADATA"],
    "safetensors": ["data/jax_weights/converted.safetensors"],
    "summaries": [
        "data/training/diverged/logs/events.out.tfevents.1798520188.host.18043.0.v2",
        "data/training/sweep/units_32_lr_0.003/events.out.tfevents.1798519855.host.22077.0.v2",
    ],
}
PATHS = [path for paths in SAMPLES.values() for path in paths]
IGNORED = {"path", "uri", "message"}  # where the files lie, and the wording of problems


def revisions_of(kinds):
    """Return the revisions that `--refresh` compares for these kinds: of their formats, and of those nested in them."""
    revisions = {}
    for each in (FORMAT_OF_KIND[kind] for kind in kinds):
        revisions |= {each.name: each.revision} | revisions_of(each.hands_on)
    return revisions


def without_floats(value, floats):
    """Return the value with each finite float moved to `floats`, since its last bits can differ between machines."""
    if isinstance(value, list | tuple):
        return [without_floats(each, floats) for each in value]
    if isinstance(value, float) and math.isfinite(value):
        floats.append(value)
        return "float"
    return value


def describe(path):
    """Read a sample, and return its entry for revisions.json.

    The order of rows and columns does not count, nor does a column of NULLs. Floats are not hashed but summed, with a
    weight for each cell so that moving one shows, and on a scale on which no huge one hides the others.
    """
    db, lines, terms = tfs.read(ROOT / path, run="sample"), [], []
    for name in sorted(TABLES, key=lambda name: (name == "problems", name)):  # reading the others can add problems
        for row in getattr(db, name).select(sorted(TABLES[name].columns.keys() - IGNORED)).to_pylist():
            floats = []
            cells = {column: without_floats(value, floats) for column, value in row.items() if value is not None}
            lines.append(line := f"{name} {cells!a}".encode())
            terms += [math.asinh(each) * (1 + zlib.crc32(line, place) / 2**32) for place, each in enumerate(floats)]
    return {
        "revisions": revisions_of(db.sources["format"].to_pylist()),
        "digest": hashlib.sha256(b"\n".join(sorted(lines))).hexdigest()[:16],
        "float_sum": round(math.fsum(terms), 6),
    }


def unannounced_change(path, old, new):
    """Return what to do if a sample's rows changed although none of its revisions rose, or else None."""
    is_same = old["digest"] == new["digest"] and math.isclose(old["float_sum"], new["float_sum"], abs_tol=1e-4)
    if is_same or any(revision > old["revisions"].get(name, 0) for name, revision in new["revisions"].items()):
        return None
    return (
        f"{path} gives other rows than before. If that is meant, raise `revision` in the format that changed "
        f"({' or '.join(new['revisions'])}), and then run `{RENEW}`."
    )


def renew(recorded, paths):
    """Rewrite the entries in the file `recorded`, or exit and leave it alone if rows changed without a revision."""
    old, new = json.loads(recorded.read_text()), {path: describe(path) for path in paths}
    if refusals := [text for path in paths if path in old and (text := unannounced_change(path, old[path], new[path]))]:
        sys.exit("\n".join(refusals))
    lines = (f"{json.dumps(path)}: {json.dumps(entry)}" for path, entry in new.items())
    recorded.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def test_every_format_has_a_sample():
    assert SAMPLES.keys() == {each.name for each in FORMATS}, f"Add a small file to SAMPLES, and run `{RENEW}`."


@pytest.mark.parametrize("path", PATHS)
def test_rows_change_only_with_a_revision(path):
    old, new = json.loads(RECORDED.read_text()).get(path), describe(path)
    assert old, f"{path} is a new sample, so run `{RENEW}`."
    if advice := unannounced_change(path, old, new):
        pytest.fail(advice)
    assert new["revisions"] == old["revisions"], f"A revision has changed, so run `{RENEW}`."


@pytest.mark.parametrize("planted", [{"digest": "other"}, {"float_sum": 0.01}])
def test_renewing_refuses_other_rows_until_a_revision_rises(tmp_path, planted):
    path, recorded = "data/profiles/session.timeline.json", tmp_path / "revisions.json"
    entry = describe(path)
    recorded.write_text(json.dumps({path: entry | planted}))
    with pytest.raises(SystemExit, match="gives other rows"):
        renew(recorded, [path])
    assert json.loads(recorded.read_text()) == {path: entry | planted}

    earlier = entry["revisions"] | {"traces": entry["revisions"]["traces"] - 1}
    recorded.write_text(json.dumps({path: entry | planted | {"revisions": earlier}}))
    renew(recorded, [path])
    assert json.loads(recorded.read_text()) == {path: entry}


if __name__ == "__main__":
    renew(RECORDED, PATHS)
