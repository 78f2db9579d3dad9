"""`tfstats tensors` and `tfstats diff`."""

import json
import zipfile

import numpy as np
import pytest
from support import DATA, write, write_log

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_v1, write_v2

CHECKPOINTS = DATA / "checkpoints"


def load(path):
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def damaged(prefix):
    """Write a checkpoint in which the values of `bad` fail their checksum, and return its index file."""
    index = write_v2(prefix, {"bad": np.ones(2), "good": np.ones(2)})
    data = prefix.with_name(f"{prefix.name}.data-00000-of-00001")
    write(data, b"x", data.read_bytes()[1:])
    return index


@pytest.mark.parametrize("writer", [write_v1, write_v2])
def test_one_nan_is_counted_and_exported_bit_for_bit(writer, tfstats, tmp_path):
    weights = np.random.default_rng(0).standard_normal((128, 128), "float32")
    weights.view("uint32")[64, 64] = 0x7F800123  # signalling, with a payload
    path = writer(tmp_path / "c", {"w": weights})
    assert tfs.read(path).tensor_stats["nan_count"].to_pylist() == [1]
    assert tfstats("tensors", path, "-o", tmp_path / "w.npz").status == 0
    exported = load(tmp_path / "w.npz")["w"]
    assert (exported.shape, exported.dtype, exported.tobytes()) == ((128, 128), "float32", weights.tobytes())


@pytest.mark.parametrize("folder", ["v1_dtypes", "v2_all_dtypes"])
def test_every_dtype_loads_without_pickle(tmp_path, folder):
    db = tfs.read(CHECKPOINTS / folder)
    keys = db.to_npz(tmp_path / "all.npz")
    found = load(tmp_path / "all.npz")
    assert keys == list(found)
    # One string ends in a zero byte, which NumPy's fixed-width bytes would drop.
    assert found.pop("dtypes/string.lengths").tolist() == [[0, 1, 5], [2, 2, 200]]
    assert found.pop("dtypes/string.bytes").tobytes() == b"ahello\xff\0\xc3\xa9" + b"x" * 200
    assert len(found) == len(db.tensors) - 1
    for name, array in found.items():
        np.testing.assert_array_equal(array, db.tensor(name), strict=True)


def test_plain_strings_are_one_array(tmp_path):
    tensors = {"words": np.array([b"", b"a\0b"], object), "blank": np.array(b"", object), "none": np.empty(0, object)}
    tfs.read(write_v2(tmp_path / "c", tensors)).to_npz(tmp_path / "out.npz")
    found = {name: array.tolist() for name, array in load(tmp_path / "out.npz").items()}
    assert found == {"words": [b"", b"a\0b"], "blank": b"", "none": []}


def test_names_labels_and_globs(tfstats, tmp_path):
    out, path = tmp_path / "out.npz", CHECKPOINTS / "training" / "ckpt-100"
    assert tfstats("tensors", path, "save_counter", "model/*/bias", "-o", out).status == 0
    names = ("model/layers/0/bias", "model/layers/1/bias", "save_counter")
    assert list(load(out)) == [f"{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in names]
    status, _, err = tfstats("tensors", path, "nothing*", "-o", out)
    assert (status, len(load(out))) == (2, 3)
    assert "there is no tensor 'nothing*'" in err
    assert "there are 3 checkpoints" in tfstats("tensors", path.parent, "-o", out).err


def test_names_cannot_lead_out_of_the_archive(tmp_path):
    names = ["../up", "/root", "a", "a.npy", "a\\b", "c:d", "nul\0"]
    db = tfs.read(write_v2(tmp_path / "c", {name: np.array(number) for number, name in enumerate(names)}))
    db.to_npz(tmp_path / "out.npz")
    keys = ["%2E%2E%2Fup", "%2Froot", "a", "a%2Enpy", "a%5Cb", "c%3Ad", "nul%00"]
    assert load(tmp_path / "out.npz") == {key: number for number, key in enumerate(keys)}
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        assert archive.testzip() is None


def test_a_damaged_tensor_is_skipped_unless_it_is_named(tfstats, tmp_path):
    index, out = damaged(tmp_path / "c"), tmp_path / "out" / "w.npz"
    out.parent.mkdir()
    assert tfstats("tensors", index, "bad", "-o", out).status == 2
    assert tfstats("tensors", index, "--strict", "-o", out).status == 2
    assert list(out.parent.iterdir()) == []
    status, _, err = tfstats("tensors", index, "-o", out)
    assert (status, list(load(out))) == (0, ["good"])
    assert "'bad' cannot be read" in err


def test_an_export_never_replaces_another_kind_of_file(tfstats, tmp_path):
    path = write_v1(tmp_path / "c", {"w": np.ones(2)})
    before = path.read_bytes()
    assert tfstats("tensors", path, "-o", path).status == 2
    assert path.read_bytes() == before
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    assert tfstats("tensors", path, "-o", tmp_path / "model.keras").status == 2


def test_a_destination_that_only_begins_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfs.read(write_v1(tmp_path / "c", {"w": np.ones(2)})).to_npz("~weights.npz")
    assert list(load(tmp_path / "~weights.npz")) == ["w"]


@pytest.fixture
def pair(tmp_path):
    kept = {"same": np.array([1.0, np.nan])}
    base = {"flipped": [3.0, 4], "nudged": [3.0, 4], "broken": [3.0, 4], "mended": [np.inf], "gone": [1.0]}
    new = {"flipped": [-3.0, -4], "nudged": [3.0, 4.5], "broken": [3.0, np.nan], "mended": [1.0], "fresh": [2.0]}
    base |= {"reshaped": [[1.0, 0]], "cast": np.float32([1.5]), "counter": [2**60], "text": np.array([b"a"], object)}
    new |= {"reshaped": [[1.0], [0]], "cast": [1.5], "counter": [2**60 - 1], "text": np.array([b"b"], object)}
    return [
        writer(tmp_path / writer.__name__, kept | {name: np.array(values) for name, values in tensors.items()})
        for writer, tensors in ((write_v1, base), (write_v2, new))
    ]


def test_diff_says_what_changed_and_by_how_much(pair):
    columns = ["name", "verdict", "reshaped", "delta", "relative_delta", "max_delta", "detail"]
    changes = tfs.diff(*pair)
    assert [tuple(row.values()) for row in changes.select(columns).to_pylist()] == [
        ("broken", "worse", False, 0, 0, 0, "0 to 1 NaN"),
        ("gone", "removed", False, None, None, None, "float64[1]"),
        ("fresh", "added", False, None, None, None, "float64[1]"),
        ("flipped", "changed", False, 10, 2, 8, None),
        ("nudged", "changed", False, 0.5, 0.1, 0.5, None),
        ("counter", "changed", False, 1, 2**-60, 1, None),
        ("cast", "changed", False, 0, 0, 0, "float32[1] to float64[1]"),
        ("reshaped", "changed", True, None, None, None, "float64[1, 2] to float64[2, 1]"),
        ("text", "changed", False, None, None, None, None),
        ("mended", "better", False, None, None, None, "1 to 0 infinite"),
        ("same", "same", False, 0, 0, 0, None),
    ]
    first = changes.select(["subject", "metric", "base", "new", "moved"]).to_pylist()[0]
    assert tuple(first.values()) == pytest.approx(("tensor", "l2_norm", 5, 3, False))


def test_diff_exits_with_1_only_for_a_regression(tfstats, pair):
    status, out, err = tfstats("diff", *pair)
    assert (status, len(out.splitlines())) == (1, 3 + 10)
    assert err == "1 worse, 1 removed, 1 added, 6 changed, 1 better, 1 same.\n"
    assert len(json.loads(tfstats("diff", *pair, "--format", "json").out)) == 11
    assert tfstats("diff", CHECKPOINTS / "awkward_v1", CHECKPOINTS / "awkward_v2") == (0, "", "4 same.\n")
    assert tfstats("diff", *(CHECKPOINTS / "training" / name for name in ("ckpt-100", "ckpt-200"))).status == 0


def test_diff_with_a_dataset_has_verdicts_but_no_distances(pair, tmp_path):
    found = {row["name"]: row for row in tfs.diff(tfs.export(pair[0], tmp_path / "out"), pair[1]).to_pylist()}
    assert [found[name]["verdict"] for name in ("broken", "flipped", "same")] == ["worse", "changed", "same"]
    assert found["flipped"]["delta"] is None


def test_diff_does_not_judge_what_it_cannot_read(tmp_path):
    with pytest.warns(tfs.InputWarning):
        changes = tfs.diff(damaged(tmp_path / "a"), damaged(tmp_path / "b"))
    assert changes["verdict"].to_pylist() == ["unknown", "same"]
    shard = write_v1(tmp_path / "c-00000-of-00002", {"a": np.ones(1)})
    with pytest.warns(tfs.InputWarning):
        changes = tfs.diff(write_v1(tmp_path / "d", {"a": np.ones(1), "b": np.ones(1)}), shard)
    assert changes["verdict"].to_pylist() == ["unknown", "same"]


def test_diff_needs_one_checkpoint_on_each_side(pair, tmp_path):
    with pytest.raises(tfs.Error, match="the new side has 3 checkpoints; name one"):
        tfs.diff(pair[0], CHECKPOINTS / "training")
    with pytest.raises(tfs.Error, match="nothing to compare"):
        tfs.diff(pair[0], write_log(tmp_path / "events", [0]))


@pytest.mark.slow
def test_a_summary_vouches_only_for_what_it_read(tfstats, tmp_path):
    write_v2(tmp_path / "c", {"a": np.ones(4), "b": np.ones(4)})
    assert "No NaN or infinity in any tensor." in tfstats("summary", tmp_path).out
    (data,) = tmp_path.glob("*.data-*")
    data.write_bytes(data.read_bytes()[:40])
    assert "in the 1 of 2 tensors that can be read" in tfstats("summary", tmp_path).out
    data.unlink()
    assert "No NaN" not in tfstats("summary", tmp_path).out
