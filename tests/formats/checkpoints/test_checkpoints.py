"""Listing checkpoints, and reading their values."""

import gzip
import io
import math
import re
import shutil
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, ROOT, SHARED, needs_shared, parse, rows, value, write, write_log

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_v1, write_v2
from tfstats_arrow.formats.reading.sources import find
from tfstats_arrow.formats.tensors import blocks as reading
from tfstats_arrow.formats.tensors.checkpoint import slice_key

CHECKPOINTS = DATA / "checkpoints"
TRAINING = CHECKPOINTS / "training"
STATS = "SELECT nan_count, inf_count, zero_count, min, max, mean, std, l2_norm FROM tensor_stats"
both_formats = pytest.mark.parametrize("writer", [write_v1, write_v2])


def saved(dtype):
    """What TensorFlow was given for `dtypes/<dtype>`."""
    if dtype == "string":
        return np.array([[b"", b"a", b"hello"], [b"\xff\0", "é".encode(), b"x" * 200]], object)
    if dtype == "bool":
        return np.array([[True, False, True], [False, False, True]])
    if "complex" in dtype:
        return (np.arange(6).reshape(2, 3) * (1.5 - 2j)).astype(dtype)
    if "float" in dtype:
        return np.array([[0, 1.5, -2.25], [np.inf, np.nan, 1024]], dtype.replace("bfloat16", "float32"))
    limits = np.iinfo(dtype.lstrip("q"))
    return np.array([[0, 1, 2], [limits.min, limits.max, 100]], limits.dtype)


@pytest.fixture
def bytes_read(monkeypatch):
    """Counts what is read from files."""
    counts = []

    class Counting(io.FileIO):
        def readinto(self, buffer):
            counts.append(super().readinto(buffer))
            return counts[-1]

    original = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *a, **k: io.BufferedReader(Counting(path)) if a == ("rb",) else original(path, *a, **k),
    )
    return counts


@pytest.mark.parametrize(("folder", "count"), [("v1_dtypes", 16), ("v2_all_dtypes", 21)])
def test_every_dtype_has_the_values_that_were_saved(folder, count):
    db = tfs.read(CHECKPOINTS / folder)
    found = rows(db, "SELECT name, dtype FROM tensors WHERE name LIKE 'dtypes/%'")
    assert len(found) == count
    for name, dtype in found:
        assert name == f"dtypes/{dtype}"
        np.testing.assert_array_equal(db.tensor(name), saved(dtype), strict=True)


def test_scalars_and_empty_tensors():
    db = tfs.read(CHECKPOINTS / "v1_dtypes")
    np.testing.assert_array_equal(db.tensor("global_step"), np.int64(1234), strict=True)
    np.testing.assert_array_equal(db.tensor("empty"), np.zeros((0, 3), "float32"), strict=True)
    assert rows(db, f"{STATS} WHERE name = 'empty'") == [(0, 0, 0, None, None, None, None, None)]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_partitioned_float16_and_complex_variables(version):
    db = tfs.read(CHECKPOINTS / f"awkward_{version}")
    expected = {
        "rows": np.arange(40, dtype="float32").reshape(10, 4),
        "columns": np.arange(40, dtype="float16").reshape(4, 10),
        "middle": np.arange(30).reshape(2, 5, 3),
        "complex": np.arange(6, dtype="complex64") * (1 - 2j),
    }
    for name, array in expected.items():
        np.testing.assert_array_equal(db.tensor(name), array, strict=True)
    hashes = {name: xxhash.xxh3_64_hexdigest(array.tobytes()) for name, array in expected.items()}
    assert dict(rows(db, "SELECT name, content_hash FROM tensor_stats")) == hashes
    assert rows(db, "SELECT start, shape, size_bytes FROM tensor_slices WHERE name = 'columns'") == [
        ([0, 0], [4, 4], 32), ([0, 4], [4, 3], 24), ([0, 7], [4, 3], 24),
    ]  # fmt: skip
    size = sum(file.stat().st_size for file in (CHECKPOINTS / f"awkward_{version}").glob("model*"))
    assert rows(db, "SELECT format, num_tensors, producer, size_bytes FROM checkpoints") == [(version, 4, 1, size)]


def test_snappy_blocks():
    db = tfs.read(CHECKPOINTS / "v1_snappy")
    assert rows(db, "SELECT min, max, num_elements FROM tensor_stats") == [(n, n, 2500) for n in range(40)]


def test_a_variant_is_verified_and_given_as_its_messages():
    db = tfs.read(CHECKPOINTS / "iterator")
    names = [
        tfs.messages.VariantTensorDataProto.FromString(item).type_name for item in db.tensor("items/ITERATOR_STATE")
    ]
    assert set(names) == {"tensorflow::Iterator"}
    assert rows(db, "SELECT nan_count, len(content_hash) FROM tensor_stats WHERE dtype = 'variant'") == [(None, 16)]


def test_slice_keys():
    assert slice_key("a\0", [(0, -1), (10000, 64)]).hex(" ") == "00 61 00 ff 00 01 01 02 80 7f e0 27 10 c0 40"
    assert slice_key("a", []).hex(" ") == "00 61 00 01 00"


@pytest.mark.slow
@both_formats
@settings(max_examples=30)
@given(data=st.data())
def test_any_grid_of_slices_gives_the_whole(writer, tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    edges = [sorted({0, size} | data.draw(st.sets(st.integers(0, size), max_size=2))) for size in shape]
    boxes = data.draw(st.permutations(list(product(*([slice(*pair) for pair in pairwise(e)] for e in edges)))))
    array = (np.arange(math.prod(shape)) - 5).reshape(shape)
    strings = np.vectorize(lambda number: b"x" * (number % 4) + bytes(number % 2), [object])(array)
    tensors = {"i": array, "f": array.astype("float32"), "s": strings}
    db = tfs.read(writer(tmp_path_factory.mktemp("grid") / "c", tensors, dict.fromkeys(tensors, boxes)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "BLOCK_ELEMENTS", data.draw(st.integers(1, 60)))
        for name, expected in tensors.items():
            np.testing.assert_array_equal(db.tensor(name), expected, strict=True)


@both_formats
def test_tensors_of_many_blocks(writer, tmp_path):
    numbers = np.random.default_rng(0).integers(-(2**62), 2**62, 150_000) >> np.arange(150_000) % 62
    strings = np.array([b"%d" % number * 3 for number in numbers[:70_000]] + [b"x" * 3_000_000, b""], object)
    db = tfs.read(writer(tmp_path / "c", {"numbers": numbers, "strings": strings}))
    assert db.tensor("numbers").tolist() == numbers.tolist()
    assert db.tensor("strings").tolist() == strings.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(f"{version}_sharded/{name}" for version in ("v1", "v2") for name in ("", "model.ckpt", "checkpoint", "*")),
        "v1_sharded/model.ckpt-00001-of-00002",
        "v1_sharded/model.ckpt-?????-of-00002",
        "v2_sharded/model.ckpt.index",
        "v2_sharded/model.ckpt.data-00001-of-00002",
    ],
)
def test_any_name_opens_the_whole_checkpoint_once(name):
    db = tfs.read(CHECKPOINTS / name)
    folder = name.partition("/")[0]
    assert rows(db, "SELECT path, run, num_shards FROM checkpoints") == [
        (str(CHECKPOINTS / folder / "model.ckpt"), folder, 2)
    ]
    assert rows(db, "SELECT format FROM sources") == [("checkpoint",)]
    assert rows(db, "SELECT name, shape FROM tensors") == [("a", [3]), ("b", [4]), ("rows", [10, 4])]
    assert db.tensor("rows").ravel().tolist() == list(range(40))
    assert len(tfs.read(CHECKPOINTS / name, CHECKPOINTS / folder).checkpoints) == 1


def test_the_format_is_told_by_content(tmp_path):
    v1 = (CHECKPOINTS / "awkward_v1" / "model.ckpt").read_bytes()
    for source in (write(tmp_path / "misleading.index", v1), v1):
        db = tfs.read(source)
        assert value(db, "SELECT format FROM checkpoints") == "v1"
        assert db.tensor("rows")[9, 3] == 39
    with pytest.raises(tfs.Error, match=r"a checkpoint.*gzipped"):
        tfs.read(gzip.compress(v1))


def test_other_sharded_files_are_not_taken_for_one_checkpoint(tmp_path):
    for number in range(2):
        write_log(tmp_path / f"log-0000{number}-of-00002", [number])
    assert len(tfs.read(tmp_path).steps) == 2


def test_the_state_file_names_the_latest_and_the_folder_all(tmp_path):
    assert rows(tfs.read(TRAINING / "checkpoint"), "SELECT step FROM checkpoints") == [(300,)]
    assert rows(tfs.read(TRAINING), "SELECT step FROM checkpoints") == [(100,), (200,), (300,)]
    copy = shutil.copytree(TRAINING, tmp_path / "copy")
    write(copy / "checkpoint", f'model_checkpoint_path: "{TRAINING}/ckpt-200"')
    assert value(tfs.read(copy / "checkpoint"), "SELECT path FROM checkpoints") == str(copy / "ckpt-200")
    write(copy / "checkpoint", 'model_checkpoint_path: "ckpt-7"')
    with pytest.raises(tfs.Error, match="names the checkpoint 'ckpt-7', which is not there"):
        tfs.read(copy / "checkpoint")


@pytest.mark.parametrize("written", [".", "/moved/away/"])
def test_a_checkpoint_that_was_saved_to_a_folder_name(tmp_path, written):
    for file in TRAINING.glob("ckpt-100.*"):
        shutil.copy(file, tmp_path / file.suffix)
    state = write(tmp_path / "checkpoint", f'model_checkpoint_path: "{written}"')
    assert tfs.read(state).tensor("save_counter") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nmodel_checkpoint_path: ckpt-100", "line 2, column 24"),
        ('all_model_checkpoint_paths: "ckpt-100"', "it has no model_checkpoint_path"),
    ],
)
def test_a_bad_state_file_says_why(tmp_path, text, cause):
    with pytest.raises(tfs.Error, match=f"checkpoint: this checkpoint state file is damaged: {cause}"):
        tfs.read(write(tmp_path / "checkpoint", text))


def test_a_v2_prefix_that_ends_like_a_v1_shard(tmp_path):
    write_v2(tmp_path / "part-00000-of-00001", {"w": np.ones(2)})
    assert tfs.read(tmp_path / "part-00000-of-00001").tensor("w").tolist() == [1, 1]


def test_a_saved_model_brings_its_variables(tmp_path):
    model = write(tmp_path / "model" / "saved_model.pb", b"")
    (model.parent / "variables").mkdir()
    index = write_v2(model.parent / "variables" / "variables", {"w": np.ones(2)})
    assert [(source.content, source.run) for source in find(model).sources] == [(model, "model"), (index, "model")]


@pytest.mark.parametrize(
    ("name", "step"), [("model.ckpt-3000", 3000), ("cp-0004.ckpt", 4), ("resnet50", None), ("a-1.5", None)]
)
def test_the_step_comes_from_the_name(tmp_path, name, step):
    write_v1(tmp_path / f"{name}-00000-of-00001", {"w": np.ones(1)})
    write_v2(tmp_path / f"other_{name}", {"w": np.ones(1)})
    assert rows(tfs.read(tmp_path), "SELECT step FROM tensor_stats") == [(step,), (step,)]


def test_which_layer_went_nan_and_when():
    db = tfs.read(TRAINING)
    assert rows(db, "SELECT step, label FROM tensor_stats WHERE nan_count > 0") == [(300, "model/layers/1/kernel")]
    assert np.argwhere(np.isnan(db.tensor("model/layers/1/kernel", step=300))).tolist() == [[3, 2]]
    assert db.tensor("save_counter/.ATTRIBUTES/VARIABLE_VALUE", checkpoint_id=1, run="training") == 2
    with pytest.raises(tfs.Error, match="there are 3 checkpoints; open just one, or say which"):
        db.tensor("save_counter")
    with pytest.raises(tfs.Error, match="no checkpoint has step=5"):
        db.tensor("save_counter", step=5)
    with pytest.raises(tfs.Error, match="no tensor 'save_count'; did you mean 'save_counter'"):
        db.tensor("save_count", step=100)


def test_scopes_keep_slots_apart_from_weights():
    query = "SELECT scope, parameters, weight_bytes, slot_elements FROM tensor_scopes WHERE parameters ORDER BY ALL"
    assert rows(tfs.read(TRAINING / "ckpt-100"), query) == [
        ("model", 212, 848, 424),
        ("model/layers", 212, 848, 424),
        ("model/layers/0", 8 * 16 + 16, 576, 288),
        ("model/layers/1", 16 * 4 + 4, 272, 136),
        (None, 212, 848, 424),
    ]
    # Keras 3 keeps the weights under `optimizer/_trainable_variables`.
    assert rows(tfs.read(CHECKPOINTS / "keras3"), query) == [
        ("sequential", 2372, 9488, 0),
        ("sequential/dense", 32 * 64 + 64, 8448, 0),
        ("sequential/dense_1", 64 * 4 + 4, 1040, 0),
        (None, 2372, 9488, 4744),
    ]


def test_slots_of_tf1_can_have_any_name():
    query = "SELECT parameters, slot_elements FROM tensor_scopes WHERE scope = 'dense'"
    assert rows(tfs.read(CHECKPOINTS / "own_optimiser"), query) == [(16, 2 * 16)]


def test_roles_in_tf1_names(tmp_path):
    expected = {
        "dense/kernel": ("weight", "dense"),
        "dense/kernel/Adam_1": ("slot", "dense"),
        "train/dense/kernel/Momentum": ("slot", "dense"),
        "training/Adam/dense/kernel/m": ("slot", "dense"),
        "dense/kernel/scale": ("weight", "dense/kernel"),
        "Momentum": ("weight", None),
        "beta1_power": ("other", None),
        "seed_generator/seed_generator_state": ("other", "seed_generator"),
    }
    db = tfs.read(write_v2(tmp_path / "c", dict.fromkeys(expected, np.ones(2)) | {"global_step": np.array(1)}))
    found = {name: tuple(rest) for name, *rest in rows(db, "SELECT name, role, scope FROM tensors")}
    assert found == expected | {"global_step": ("other", None)}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.float32([0, -0.0, 3, -4, np.nan, np.inf, -np.inf]), (1, 2, 2, -4, 3, -0.25, math.sqrt(6.1875), 5)),
        (np.float32([np.nan, np.nan]), (2, 0, 0, None, None, None, None, None)),
        (np.complex64([3 + 4j, 0, complex(np.inf, np.nan), complex(0, np.inf)]), (1, 1, 1, 0, 5, 2.5, 2.5, 5)),
        (np.int8([-128, 127]), (0, 0, 0, -128, 127, -0.5, 127.5, math.hypot(128, 127))),
        (np.array([3e300, -4e300]), (0, 0, 0, -4e300, 3e300, -0.5e300, 3.5e300, 5e300)),
        (np.array([3e-300, -4e-300]), (0, 0, 0, -4e-300, 3e-300, -0.5e-300, 3.5e-300, 5e-300)),
        (np.array([1e9 - 1, 1e9 + 1] * 50_000), (0, 0, 0, 1e9 - 1, 1e9 + 1, 1e9, 1, 1e9 * math.sqrt(1e5))),
        (np.array([b"a"], object), (None,) * 8),
    ],
)
def test_worked_statistics(tmp_path, values, expected):
    (found,) = rows(tfs.read(write_v2(tmp_path / "c", {"t": values})), STATS)
    assert found == tuple(number and pytest.approx(number, rel=1e-12, abs=0) for number in expected)


@both_formats
def test_statistics_across_blocks_equal_numpy_in_float64(writer, tmp_path):
    values = (np.random.default_rng(1).standard_normal(300_000) + np.linspace(-3, 50, 300_000)).astype("float32")
    values[[5, 70_000, 299_999]], values[200_000:200_004] = (np.nan, np.inf, np.nan), 0
    finite = values[np.isfinite(values)].astype("float64")
    expected = (2, 1, 4, finite.min(), finite.max(), finite.mean(), finite.std(), np.linalg.norm(finite))
    assert rows(tfs.read(writer(tmp_path / "c", {"t": values})), STATS)[0] == pytest.approx(expected, rel=1e-12)


@both_formats
def test_values_are_read_only_for_statistics_and_once(writer, tmp_path, bytes_read):
    db = tfs.read(writer(tmp_path / "c", {"a": np.ones(1_000_000), "b": np.ones(1_000_000)}), strict=True)
    assert rows(db, "FROM problems") == []
    assert value(db, "SELECT parameters FROM tensor_scopes JOIN tensor_slices USING (checkpoint_id) LIMIT 1") == 2e6
    assert sum(bytes_read) < 200_000
    assert value(db, "SELECT sum(mean) FROM tensor_stats") == len(db.tensor_stats) == 2
    assert 16_000_000 < sum(bytes_read) < 16_300_000


def test_the_example_in_the_manual(monkeypatch):
    monkeypatch.chdir(ROOT)
    code = (ROOT / "docs" / "model.md").read_text().partition("```python")[2].partition("```")[0]
    checked, count = re.subn(r"(?m)^(.*)  # (.*)$", r"assert \1 == \2", code)
    assert count == 2
    exec(checked, {})


@pytest.mark.slow
def test_a_dataset_has_the_same_tables_and_no_values(tmp_path):
    db = tfs.read(TRAINING)
    db.to_parquet(tmp_path / "one")
    for dataset in (tfs.read(tmp_path / "one"), tfs.export(TRAINING, tmp_path / "other")):
        for name in ("checkpoints", "tensors", "tensor_slices", "tensor_stats", "tensor_scopes"):
            assert rows(dataset, f"FROM {name} ORDER BY ALL") == rows(db, f"FROM {name} ORDER BY ALL") != []
        with pytest.raises(tfs.Error, match="a dataset holds no values"):
            dataset.tensor("save_counter", step=100)
    mixed = tfs.read(tmp_path / "one", CHECKPOINTS / "v1_sharded")
    assert mixed.tensor("a", run="v1_sharded").tolist() == [0, 1, 2]


META = "meta { tensor { name: 'w' type: DT_FLOAT shape { dim: [{size: 1}, {size: 2}] } slice { extent: [{}, {}] } } }"
SLICE = "data { name: 'w' slice { extent {} extent {} } data { float_val: [1, 2] } }"


@pytest.mark.parametrize("form", ["live", "binary", "text"])
def test_a_bare_message(form):
    def read(text):
        message = parse("SavedTensorSlices", text)
        return tfs.read({"live": message, "binary": message.SerializeToString(), "text": text.encode()}[form])

    assert read(META + SLICE).tensor("w").tolist() == [[1, 2]]
    assert rows(read(SLICE), "SELECT dtype, shape, mean FROM tensor_stats") == [("float32", None, 1.5)]
    assert rows(read(META), "SELECT shape, mean, severity FROM tensor_stats, problems") == [([1, 2], None, "note")]
    with pytest.raises(tfs.Error, match="does not hold all its values"):
        read(META).tensor("w")


@pytest.mark.slow
def test_summary(tfstats, monkeypatch):
    status, out, _ = tfstats("summary", "--full", TRAINING)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert "model/layers/0 144 576 B 1.12 KiB" in lines
    assert "training ckpt-300 model/layers/1/kernel 1 0 64" in lines
    assert "timings" not in out
    monkeypatch.setattr("tfstats_arrow.views.checkpoints._SUMMARY_BYTES", 1000)
    assert "not looked at" in tfstats("summary", "--full", TRAINING).out


@pytest.mark.slow
@needs_shared
def test_an_index_without_its_data_lists_its_tensors():
    with pytest.warns(tfs.InputWarning):
        db = tfs.read(SHARED / "corpus" / "checkpoints" / "v2_temp_name")
    assert len(db.tensors) == len(db.problems) == 18
