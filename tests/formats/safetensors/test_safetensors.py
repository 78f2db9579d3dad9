"""Files of safetensors: those that its library writes, and damaged ones."""

import json

import numpy as np
import pytest
from support import rows, write

import tfstats_arrow as tfs

save_file = pytest.importorskip("safetensors.numpy").save_file
ml_dtypes = pytest.importorskip("ml_dtypes")


def built(data=b"", **entries):
    header = {name: dict(zip(("dtype", "shape", "data_offsets"), each, strict=True)) for name, each in entries.items()}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def sharded(folder, variant=""):
    folder.mkdir(exist_ok=True)
    shards = {name: f"model{variant}-0000{n}-of-00002.safetensors" for n, name in ((1, "a.weight"), (2, "b.weight"))}
    for name, shard in shards.items():
        save_file({name: np.ones(3, np.float32)}, folder / shard)
    write(folder / f"model.safetensors.index{variant}.json", json.dumps({"weight_map": shards}).encode())
    return [folder / shard for shard in shards.values()]


@pytest.mark.parametrize(
    "dtype", [bool, "u1", "i2", "u8", "f2", "f8", "c8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn], ids=str
)
def test_each_type(tmp_path, dtype):
    arrays = {"a": np.arange(12).reshape(3, 4).astype(dtype), "none": np.ones((0, 2), dtype), "one": np.ones((), dtype)}
    save_file(arrays, tmp_path / "m.safetensors", metadata={"format": "pt"})
    db = tfs.read(tmp_path, strict=True)
    assert all(db.tensor(name).tolist() == array.tolist() for name, array in arrays.items())
    assert rows(db, "SELECT DISTINCT dtype FROM tensors") == [(np.dtype(dtype).name,)]


def test_floats_of_four_bits_come_two_to_a_byte():
    db = tfs.read(
        built(bytes([0x21, 0xF7, 0, 0, 0]), a=("F4", [2, 2], [0, 2]), b=("F6_E2M3", [4], [2, 5])), strict=True
    )
    assert db.tensor("a").tolist() == [[0.5, 1], [6, -6]]
    assert rows(db, "SELECT dtype, size_bytes FROM tensors") == [("float4_e2m1fn", 2), ("float6_e2m3fn", 3)]


@pytest.mark.parametrize("variant", ["", ".fp16"])
def test_shards_are_one_checkpoint(tmp_path, variant):
    for path in (sharded(tmp_path, variant)[1], tmp_path):
        db = tfs.read(path, strict=True)
        assert rows(db, "SELECT num_shards, num_tensors, step FROM checkpoints") == [(2, 2, None)]
        assert rows(db, "SELECT label, scope FROM tensors") == [("a/weight", "a"), ("b/weight", "b")]


@pytest.mark.parametrize(("lost", "told"), [("*2-of*", "the file is missing"), ("*.json", "one shard of several")])
def test_a_lost_file_is_damage(tmp_path, tfstats, lost, told):
    sharded(tmp_path)
    next(tmp_path.glob(lost)).unlink()
    status, out, _ = tfstats("check", tmp_path)
    assert (status, told in " ".join(out.split())) == (1, True)


@pytest.mark.parametrize("name", ["model.safetensors", "unet/model.safetensors"])
def test_the_trainers_folders_are_one_series(tmp_path, name):
    for step, number in ((500, 1), (1000, np.nan)):
        save_file({"w": np.array([number], np.float32)}, write(tmp_path / f"checkpoint-{step}" / name, b""))
    (text,) = tfs.read(tmp_path).findings()["text"].to_pylist()
    assert text.startswith(f"checkpoint-1000/{name} is the first checkpoint with NaNs")
    assert text.endswith(f"before it is checkpoint-500/{name}.")


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xff" * 8 + b"{}", "its header claims"),
        (built(bytes(7), a=("F32", [2], [0, 8])), "cut off"),
        (built(bytes(9), a=("F32", [2], [0, 8])), "1 bytes follow"),
        (built(bytes(9), a=("F32", [2], [1, 9])), "no tensor has the bytes"),
        (built(bytes(8), a=("F32", [2], [0, 8]), b=("F32", [2], [0, 8])), "overlap"),
        (built(bytes(8), a=("F32", [10**12], [0, 8])), "its shape needs"),
        (built(bytes(8), a=("F32", [2**70], [0, 8])), "no array can have"),
        (built(bytes(8), a=("F32", "2", [0, 8])), "whole numbers"),
        (built(bytes(8), a=("F32", [2], None)), "it lacks"),
    ],
)
def test_damage_is_named(tmp_path, tfstats, content, told):
    status, out, err = tfstats("check", write(tmp_path / "model.safetensors", content))
    assert status and told in " ".join((out + err).split())
