"""Keras files against what Keras itself says that they hold."""

import json
import math
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from support import DATA, SHARED, needs_shared, rows, value

import tfstats_arrow as tfs
from tfstats_arrow.formats.keras.files import step_in

KERAS = DATA / "keras"
EXPECTED = json.loads((KERAS / "expected.json").read_text())
MODEL_IN = {
    "mixed.keras": "mixed",
    "mixed.weights.h5": "mixed",
    "sharded.weights.json": "mixed",
    "legacy.h5": "mixed",
    "sequences.keras": "sequences",
    "narrow.keras": "narrow",
    "custom.weights.h5": "custom",
    "twice.keras": "twice",
    "twice.h5": "twice",
}


def labels(db, *roles):
    return {label for (label,) in rows(db, "SELECT label FROM tensors WHERE list_contains(?, role)", list(roles))}


@pytest.mark.slow
@pytest.mark.parametrize(("file", "model"), MODEL_IN.items())
def test_weights_have_the_names_and_values_that_keras_gives_them(file, model):
    db, expected = tfs.read(KERAS / file, strict=True), EXPECTED[model]
    assert value(db, "SELECT parameters FROM tensor_scopes WHERE depth = 0") == expected["parameters"]
    assert len(labels(db, "weight")) == len(expected["weights"])
    for weight in expected["weights"]:
        # A label leaves out the model. A layer of the user's own has no names for its weights.
        label = weight["path"].removeprefix("custom/").replace("/factor", "/0")
        if label.startswith("own/"):  # Keras's path leaves out a nested model that is not a Sequential
            label = f"inner/{label}"
        if label == "unscaled/beta" and ".weights." in file:  # without the config, it may as well be gamma
            label = "unscaled/0"
        assert db.tensor(label).tolist() == weight["values"], label
        found = rows(db, "SELECT role, dtype, l2_norm FROM tensor_stats WHERE label = ?", label)
        assert found == [("weight", weight["dtype"], pytest.approx(np.linalg.norm(np.ravel(weight["values"]))))]


def test_a_legacy_file_has_the_names_that_keras_gives_to_an_optimisers_variables():
    db, expected = tfs.read(KERAS / "legacy.h5"), EXPECTED["mixed"]["optimizer"]
    assert labels(db, "slot") == {each["path"] for each in expected if np.ndim(each["values"])}
    assert {each["path"]: each["values"] for each in expected} == {
        label: db.tensor(label).tolist() for label in labels(db, "slot", "other")
    }


@pytest.mark.slow
@pytest.mark.parametrize("file", ["mixed.keras", "mixed.weights.h5", "sequences.keras", "custom.weights.h5"])
def test_slots_go_by_position_where_the_file_has_no_names(file):
    db, expected = tfs.read(KERAS / file), EXPECTED[MODEL_IN[file]]["optimizer"]
    optimiser = expected[0]["path"].partition("/")[0]
    slots = {f"{optimiser}/{at}": each["values"] for at, each in enumerate(expected) if np.ndim(each["values"])}
    counters = {each["path"]: each["values"] for each in expected if not np.ndim(each["values"])}
    assert {label: db.tensor(label).tolist() for label in labels(db, "slot")} == slots
    assert {label: db.tensor(label).tolist() for label in labels(db, "other")} == counters


@pytest.mark.parametrize("name", ["sharded.weights.json", "sharded_00001.weights.h5", "sharded*"])
def test_shards_are_one_checkpoint_by_any_name(name):
    size = sum(file.stat().st_size for file in KERAS.glob("sharded*"))
    found = rows(tfs.read(KERAS / name), "SELECT format, num_shards, step, is_complete, size_bytes FROM checkpoints")
    assert found == [("weights_h5", 3, None, True, size)]


def test_a_wrapped_optimisers_slots_count_once():
    db = tfs.read(KERAS / "twice.keras")
    slots = sum(np.size(each["values"]) for each in EXPECTED["twice"]["optimizer"] if np.ndim(each["values"]))
    assert value(db, "SELECT slot_elements FROM tensor_scopes WHERE depth = 0") == slots
    assert db.tensor("loss_scale_optimizer/dynamic_scale") == EXPECTED["twice"]["optimizer"][3]["values"]


def test_an_optimiser_can_have_any_name():
    query = "SELECT parameters, slot_elements FROM tensor_scopes WHERE depth = 0"
    assert rows(tfs.read(KERAS / "own_optimiser.weights.h5"), query) == [(16, 2 * 16)]


@pytest.mark.slow
def test_an_export_counts_each_weight_once_and_equal_weights_each(tfstats):
    db = tfs.read(KERAS / "export")
    assert value(db, "SELECT parameters FROM tensor_scopes WHERE depth = 0") == 20
    assert value(db, "SELECT sum(num_elements) FROM tensors WHERE role = 'copy'") == 20
    assert {"norm/gamma", "norm/moving_variance"} <= labels(db, "weight")
    assert db.tensor("variables/4").tolist() == db.tensor("norm/gamma").tolist() == [1, 1]
    assert "Parameters by scope" not in tfstats("summary", KERAS / "export").out  # which would count the graph's nodes


def test_a_legacy_file_tells_a_tied_weight_by_its_name():
    db = tfs.read(KERAS / "tied.h5")
    assert value(db, "SELECT parameters FROM tensor_scopes WHERE depth = 0") == 20
    assert labels(db, "copy") == {"head/first/kernel"}


@pytest.mark.slow
@pytest.mark.parametrize(("file", "is_open"), [("tied.weights.h5", True), ("tied.h5", False), ("mixed.keras", False)])
def test_the_summary_gives_both_counts_where_weights_may_be_tied(file, is_open):
    text = " ".join(str(tfs.read(KERAS / file).summary()).split())
    assert ("Equal weights" in text) == ("the model has only 20 parameters" in text) == is_open


def test_equal_layers_of_a_legacy_file_are_two_unless_their_names_agree_too(tmp_path):
    with h5py.File(path := shutil.copy(KERAS / "keras2.h5", tmp_path), "r+") as file:
        file.move("inner/shared", "inner/other")
    assert value(tfs.read(path), "SELECT parameters FROM tensor_scopes WHERE depth = 0") == 18


@pytest.mark.slow
@pytest.mark.parametrize("file", ["keras2.keras", "keras2.h5"])
def test_files_of_keras_2(file):
    db, names = tfs.read(KERAS / file), ["shared/kernel", "shared/bias", "inner/own/kernel", "inner/own/bias"]
    assert labels(db, "weight") == set(names)
    assert [db.tensor(name).flat[0] for name in names] == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mixed", "narrow"])
def test_before_keras_3_6_the_names_are_in_the_config_alone(tmp_path, model):
    with zipfile.ZipFile(KERAS / f"{model}.keras") as archive:
        archive.extractall(tmp_path)
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        file.visititems(lambda _, member: member.attrs.pop("name", None) and None)
    assert labels(tfs.read(tmp_path), "weight") == {each["path"] for each in EXPECTED[model]["weights"]}


def test_a_diff_pairs_the_weights_of_two_formats():
    changes = tfs.diff(KERAS / "legacy.h5", KERAS / "mixed.keras")
    same = {row["label"] for row in changes.to_pylist() if row["verdict"] == "same"}
    assert same == labels(tfs.read(KERAS / "legacy.h5"), "weight", "other")  # only the legacy file names its slots


def test_a_diff_follows_layers_whose_positions_have_shifted(tmp_path):
    with h5py.File(path := shutil.copy(KERAS / "mixed.weights.h5", tmp_path), "r+") as file:
        file.move("layers/dense_2", "layers/dense_3")
        file.copy("layers/dense_1", "layers/dense_2")
        file["layers/dense_2/vars"].attrs["name"] = "new"
    changes = tfs.diff(KERAS / "mixed.weights.h5", path).to_pylist()
    found = {row["label"]: row["verdict"] for row in changes if row["verdict"] != "same"}
    assert found == {"new/kernel": "added", "new/bias": "added"}


@pytest.mark.slow
def test_the_commands_call_a_tensor_by_its_label(tfstats, tmp_path):
    with h5py.File(path := shutil.copy(KERAS / "mixed.weights.h5", tmp_path), "r+") as file:
        file["layers/conv1d/vars/0"][1, 1, 1] = np.nan
    for command in (["check", path], ["diff", KERAS / "mixed.weights.h5", path]):
        status, out, _ = tfstats(*command)
        assert (status, "window/kernel" in out, "conv1d" in out) == (1, True, False)
    assert tfstats("tensors", path, "window/*", "-o", tmp_path / "out.npz").status == 0
    assert np.isnan(np.load(tmp_path / "out.npz")["layers/conv1d/vars/0"][1, 1, 1])


def test_the_offset_of_a_slice_counts_in_the_file_itself():
    db = tfs.read(KERAS / "mixed.keras")
    ((offset, size),) = rows(db, "SELECT offset_bytes, size_bytes FROM tensor_slices WHERE name LIKE '%embedding%'")
    assert (KERAS / "mixed.keras").read_bytes()[offset : offset + size] == db.tensor("words/embeddings").tobytes()


@pytest.mark.parametrize("file", ["mixed.keras", "mixed.weights.h5", "legacy.h5"])
def test_bytes_are_read_like_the_file(file):
    query = "SELECT label, content_hash FROM tensor_stats ORDER BY label"
    assert rows(tfs.read((KERAS / file).read_bytes()), query) == rows(tfs.read(KERAS / file), query)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ep3.weights.h5", 3),
        ("12.keras", 12),
        ("model7.h5", 7),
        ("ckpt_00010.weights.h5", 10),
        ("cp-0005.ckpt.weights.h5", 5),
        ("weights.03-0.52.hdf5", 3),
        ("04-nan.keras", 4),
        ("resnet50_epoch=9-loss=1.25.keras", 9),
        ("run2_lr1e-3_Epoch_2_step_1200.keras", 1200),
        ("vgg16-40.h5", 40),
        *((name, None) for name in ("best.h5", "resnet50.h5", "net_v2.keras", "2026-01-05.keras", "llm_7b.weights.h5")),
        ("model_lr1e-3.keras", None),
        ("9" * 19 + ".keras", None),
    ],
)
def test_the_step_in_a_name(name, step):
    assert step_in(name) == step


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("file", ["model.keras", "model.weights.h5", "legacy.h5"])
def test_one_model_in_three_formats(file):
    oracle = json.loads((SHARED / "cases/oracles.json").read_text())["keras_files"]
    db = tfs.read(SHARED / "cases/training/keras_files" / file)
    if file != "legacy.h5":
        for at, each in enumerate(oracle["optimizer"]):
            each["path"] = f"adam/{at}" if each["shape"] else each["path"]
    query = "SELECT label, [shape::VARCHAR, dtype], nan_count, mean * (num_elements - nan_count) FROM tensor_stats"
    assert {label: rest for label, *rest in rows(db, query)} == {
        each["path"]: [[str(each["shape"]), each["dtype"]], each["nans"], pytest.approx(each["finite_sum"])]
        for each in oracle["weights"] + oracle["optimizer"]
    }
    assert math.isnan(db.tensor("bottleneck/kernel")[2, 1])
