"""Orbax's checkpoints: its own saves, and arrays that tensorstore writes in its layouts."""

import json
import shutil
import sys
import warnings

import numpy as np
import pytest
from support import DATA, SHARED, needs_shared, rows, value

import tfstats_arrow as tfs

ts = pytest.importorskip("tensorstore")
ml_dtypes = pytest.importorskip("ml_dtypes")

SERIES = DATA / "jax_weights/orbax"
RAMP = np.arange(6 * 10 * 4, dtype=np.float32).reshape(6, 10, 4)


def save(folder, arrays, chunks=None, *, zarr3=False, ocdbt=True, shards=None, **more):
    """Write one item. A tiny limit on the nodes gives its tree of keys several levels."""
    for name, array in arrays.items():
        key, chunk = name.replace("/", "."), list(chunks or array.shape)
        config = {"max_decoded_node_bytes": 200, "max_inline_value_bytes": 30}
        base = {"driver": "ocdbt", "base": f"{folder.as_uri()}/", "path": key, "config": config}
        inner = {"chunk_shape": chunk, "codecs": [{"name": "bytes"}, {"name": "zstd"}]}
        grid = {"name": "regular", "configuration": {"chunk_shape": shards or chunk}}
        of_zarr3 = {"chunk_grid": grid, "codecs": [{"name": "sharding_indexed", "configuration": inner}]}
        spec = {
            "driver": "zarr3" if zarr3 else "zarr",
            "kvstore": base if ocdbt else f"{folder.as_uri()}/{key}/",
            "metadata": of_zarr3 if zarr3 else {"chunks": chunk, "compressor": {"id": "zstd"}},
            "store_data_equal_to_fill_value": True,
        }
        ts.open(spec, create=True, dtype=array.dtype, shape=array.shape).result().write(array).result()
    tree = {
        name: {"key_metadata": [{"key": key} for key in name.split("/")], "value_metadata": {"value_type": "jax.Array"}}
        for name in arrays
    }
    flags = {"use_ocdbt": ocdbt, "use_zarr3": zarr3, "store_array_data_equal_to_fill_value": True}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": tree} | flags | more))
    return folder


def damage(path):
    with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
        found = tfs.read(path).check().to_pylist()
    return " ".join(flaw["message"] for flaw in found if flaw["severity"] == "damage")


@pytest.fixture
def series(tmp_path):
    return shutil.copytree(SERIES, tmp_path / "series")


def test_orbaxs_own_save():
    db = tfs.read(SERIES / "100")
    assert rows(db, "SELECT label, role, scope, dtype, sharding FROM tensors WHERE label LIKE '%embed'") == [
        ("opt_state/0/trace/embed", "slot", "params", "bfloat16", "P(data, None) on data=2"),
        ("params/embed", "weight", "params", "bfloat16", "P(data, None) on data=2"),
    ]
    assert db.tensor("params/embed").ravel().tolist() == [n / 8 for n in range(128)]
    assert rows(db, "SELECT run, step, is_complete FROM checkpoints") == [("orbax", 100, True)]
    assert (db.tensor("step"), len(db.sources), len(db.problems)) == (100, 1, 0)


@pytest.mark.parametrize("name", ["100/default", "100/default/_METADATA", "100/_CHECKPOINT_METADATA", "1*"])
def test_any_name_opens_the_checkpoint(name):
    assert rows(tfs.read(SERIES / name), "SELECT step, num_tensors FROM checkpoints") == [(100, 5)]


def test_the_slice_with_the_nans_is_named(tfstats):
    status, out, _ = tfstats("check", SERIES)
    assert status == 1
    assert "lie within [2, :, 1], of the shape [4, 8, 8]. The last sound one before it is 100." in " ".join(out.split())


def test_a_conversion_is_compared_tensor_by_tensor():
    changes = tfs.diff(SERIES / "100", DATA / "jax_weights/converted.safetensors").to_pylist()
    paired = {row["name"]: (row["verdict"], row["max_delta"]) for row in changes if row["verdict"] != "removed"}
    assert paired == {"blocks.kernel": ("same", 0), "embed": ("changed", 0)}


@pytest.mark.parametrize("ocdbt", [True, False])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"chunks": [3, 5, 2]},
        {"chunks": [4, 3, 3]},
        {"chunks": [6, 2, 4], "zarr3": True},
        {"chunks": [2, 2, 3], "shards": [4, 6, 3], "zarr3": True},
    ],
    ids=str,
)
def test_chunks_of_any_shape_give_the_array(tmp_path, layout, ocdbt):
    db = tfs.read(save(tmp_path, {"a": RAMP, "b/c": -RAMP}, ocdbt=ocdbt, **layout), strict=True)
    assert np.array_equal(db.tensor("a"), RAMP) and np.array_equal(db.tensor("b/c"), -RAMP)


def test_chunks_side_by_side_that_are_longer_than_a_block(tmp_path):
    array = np.random.default_rng(0).standard_normal((700, 900), np.float32)
    array[300:302, 450:] = np.nan
    db = tfs.read(save(tmp_path, {"a": array}, [350, 300]))
    assert np.array_equal(db.tensor("a"), array, equal_nan=True)
    assert rows(db, "SELECT nan_start, nan_end FROM tensor_stats") == [([300, 450], [302, 900])]


@pytest.mark.parametrize("name", ["float8_e3m4", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "int4"])
def test_every_value_of_a_narrow_type(tmp_path, name):
    if not hasattr(ts, name):
        pytest.skip("this tensorstore cannot write the type")
    array = np.arange(16 if name == "int4" else 256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    found = tfs.read(save(tmp_path, {"a": array}, zarr3=True)).tensor("a")
    assert np.array_equal(found, array.astype(np.float32), equal_nan=True)


def test_roles(tmp_path):
    roles = {
        **{"vae/mu/kernel": "weight", "optimizer/model/w": "weight", "tx/0/mu/vae/mu/kernel": "slot"},
        **{
            "tx/0/count": "other",
            "sgd/0/trace/w": "slot",
            "layers/0/v/kernel": "weight",
            "ema/vae/mu/kernel": "slot",
            "bn/mean": "other",
            "bn/var": "other",
        },
    }
    arrays = {name: np.array(1, np.int32) if "count" in name else RAMP for name in roles}
    assert dict(rows(tfs.read(save(tmp_path, arrays)), "SELECT label, role FROM tensors")) == roles


def roles_under(folder, *prefixes, **more):
    """Save the same two layers under each prefix, and return the one role that each prefix's tensors have."""
    layers = {"dense/kernel": RAMP[0], "head/kernel": RAMP[1, 0]}
    arrays = {f"{prefix}/{name}": array for prefix in prefixes for name, array in layers.items()} | more
    found = rows(tfs.read(save(folder, arrays, ocdbt=False)), "SELECT label, role FROM tensors")
    return ["".join({role for label, role in found if label.startswith(f"{prefix}/")}) for prefix in prefixes]


@pytest.mark.parametrize(
    ("models", "states"),
    [
        # These are the fields of Optax's adadelta, rmsprop, lbfgs and schedule_free.
        (["params"], ["opt/1/e_g", "opt/1/e_x"]),
        (["0"], ["1/0/nu"]),
        (["params"], ["opt/0/params", "opt/0/updates"]),
        (["params/params"], ["tx/z/params"]),
        (["actor/params", "critic/params"], ["critic/opt/0/nu"]),
        (["gen_params", "disc_params"], ["gen_opt/0/nu", "disc_opt/0/nu"]),
        (["params", "target"], []),
        (["text/layers", "vision/blocks"], []),
        (["student/module", "teacher"], []),
        (["reward_model", "critic/q1", "critic/q2"], []),
        (["params", "teacher/params"], []),
        (["leader", "members/0", "members/1"], []),
        (["params/first", "params/stage/block"], []),
    ],
)
def test_an_optimisers_state_repeats_the_model_under_fields_of_any_name(tmp_path, models, states):
    assert roles_under(tmp_path, *models, *states) == ["weight"] * len(models) + ["slot"] * len(states)


def test_a_larger_network_that_contains_the_model_is_no_optimiser(tmp_path):
    assert roles_under(tmp_path, "model", "critic/tower", **{"critic/w": RAMP}) == ["weight"] * 2


def test_a_missing_chunk_is_damage_unless_zeros_were_left_out(tmp_path):
    for name, zarr3, is_stored in (("new", True, True), ("old", True, False), ("no fill", False, False)):
        options = {"ocdbt": False, "zarr3": zarr3, "store_array_data_equal_to_fill_value": is_stored}
        (save(tmp_path / name, {"a": RAMP}, [3, 10, 4], **options) / ("a/c/1/0/0" if zarr3 else "a/1.0.0")).unlink()
    assert "its chunk c/1/0/0 is missing" in damage(tmp_path / "new")
    assert "its chunk 1.0.0 is missing" in damage(tmp_path / "no fill")
    assert tfs.read(tmp_path / "old").tensor("a").sum() == RAMP[:3].sum()


@pytest.mark.parametrize("zarr3", [False, True])
@pytest.mark.parametrize("ocdbt", [False, True])
def test_any_file_that_is_cut_off_is_damage(tmp_path, ocdbt, zarr3):
    whole = save(tmp_path / "whole", {"a": RAMP}, [3, 10, 4], ocdbt=ocdbt, zarr3=zarr3)
    needed = {path for (path,) in rows(tfs.read(whole), "SELECT path FROM tensor_slices")}
    for number, path in enumerate([*needed, whole / "manifest.ocdbt" if ocdbt else next(whole.glob("a/*z*"))]):
        cut = shutil.copytree(whole, tmp_path / str(number)) / str(path).removeprefix(f"{whole}/")
        cut.write_bytes(cut.read_bytes()[:9])
        assert damage(tmp_path / str(number))


@pytest.mark.parametrize(("lost", "status"), [("", 1), ("_CHECKPOINT_METADATA", 2)])
def test_arrays_without_their_metadata_do_not_pass(series, tfstats, lost, status):
    (series / "200/_CHECKPOINT_METADATA").write_text("{}")  # early releases list no items
    for name in filter(None, ["default/_METADATA", lost]):
        (series / "200" / name).unlink()
    assert tfstats("check", series).status == status


def test_a_lost_item_is_damage(series):
    shutil.rmtree(series / "100/default")
    assert "its item 'default' is missing" in damage(series / "100")


@pytest.mark.parametrize(("shape", "chunks"), [([10**12], [10**12]), ([10**12], [1]), ([2**70], [1]), ([4], [10**12])])
def test_absurd_sizes_are_refused(tmp_path, tfstats, shape, chunks):
    described = save(tmp_path, {"a": RAMP[0, 0]}, ocdbt=False) / "a/.zarray"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"shape": shape, "chunks": chunks}))
    assert tfstats("check", tmp_path).status in (1, 2)


def test_an_interrupted_save_is_never_the_last_sound_one(series, tfstats):
    leftover = shutil.copytree(series / "100", series / "150.orbax-checkpoint-tmp")
    db = tfs.read(series)
    assert rows(db, "SELECT step FROM checkpoints WHERE NOT is_complete") == [(150,)]
    assert value(db, "SELECT text FROM findings").endswith("The last sound one before it is 100.")
    shutil.rmtree(series / "200")
    assert (tfstats("check", series).status, tfstats("check", leftover).status) == (0, 1)


def test_a_save_under_its_final_name_that_was_not_committed(series):
    (series / "100/commit_success.txt").unlink()
    assert not tfs.read(series / "100").problems  # as early releases saved
    (series / "100/_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": null}')
    assert "interrupted" in damage(series / "100")


def test_without_the_extra_the_check_does_not_pass(monkeypatch, tfstats):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    monkeypatch.delitem(sys.modules, "tfstats_arrow.formats.orbax.ocdbt", raising=False)
    status, _, err = tfstats("check", SERIES, DATA / "logs/cnn_baseline")
    assert (status, "tfstats-arrow[orbax]" in err) == (2, True)


@pytest.mark.slow
def test_a_history_keeps_each_step_once(series, history):
    tfs.export(series, history)
    shutil.move(series / "200", series / "300")
    shutil.rmtree(series / "100")
    tfs.export(series, history)
    db = tfs.export(series, history)
    found = rows(db, "SELECT run, step, sum(nan_count) FROM tensor_stats GROUP BY ALL ORDER BY step")
    assert found == [("series", 100, 0), ("series", 200, 8), ("series", 300, 8)]


@pytest.mark.slow
def test_a_save_that_gets_its_final_name_after_an_export(series, history):
    leftover = shutil.move(series / "100", series / "100.orbax-checkpoint-tmp")
    tfs.export(series, history)
    shutil.move(leftover, series / "100")
    assert value(tfs.export(series, history), "SELECT text FROM findings").endswith("before it is 100.")


@needs_shared
def test_the_values_that_orbax_and_safetensors_restore():
    cases = SHARED / "cases/jax"
    oracles = {
        name: each for name, each in json.loads((cases / "oracles.json").read_text()).items() if "num_tensors" in each
    }
    assert len(oracles) == 9
    for name, oracle in oracles.items():
        db = tfs.read(cases / name, strict=True)
        stats = {row["name"]: row for row in db.tensor_stats.to_pylist()}
        assert len(stats) == oracle["num_tensors"]
        assert value(db, "SELECT parameters FROM tensor_scopes WHERE depth = 0") == oracle["parameters"]["value"]
        for path, (dtype, shape, nans, infinities, mean) in oracle["tensors"].items():
            row = stats["/".join(json.loads(path))]
            values = db.tensor(row["name"])
            assert (row["dtype"], row["shape"]) == (dtype, shape)
            if dtype == "string":
                assert values.item().decode() == mean
            else:
                assert (row["nan_count"], row["inf_count"]) == (nans, infinities)
                assert row["mean"] == (mean and pytest.approx(mean))
