"""Compressed HDF5 is read up to the limits that docs/formats.md states."""

import json
import zlib

import h5py
import numpy as np
import pytest
from support import rows, value, write

import tfstats_arrow as tfs
from tfstats_arrow.decode.files import window

pytestmark = pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
MIB = 1 << 20
PACKED_MIB = zlib.compress(bytes(MIB))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.weights.h5"


def add_zeros(file, name, size, chunk=MIB):
    """Add a tensor of `size` bytes, each of whose chunks holds 1 MiB of zeros."""
    dataset = file.create_dataset(name, (size,), "uint8", chunks=(chunk,), maxshape=(None,), compression="gzip")
    for start in range(0, size, chunk):
        dataset.id.write_direct_chunk((start,), PACKED_MIB)


def write_zeros(path, tensors, size, chunk=MIB):
    with h5py.File(path, "w") as file:
        for number in range(tensors):
            add_zeros(file, f"vars/{number}", size, chunk)
    return path


def test_tensors_count_together_towards_the_limit(path):
    assert len(tfs.read(write_zeros(path, 16, 64 * MIB), strict=True).tensors) == 16
    with pytest.raises(tfs.Error, match=r"m\.weights\.h5.* 1,140,850,688 bytes, past the limit of 1 GiB.*h5repack"):
        tfs.read(write_zeros(path, 17, 64 * MIB))


def test_chunks_count_whole_where_they_reach_past_the_shape(path):
    with pytest.raises(tfs.Error, match="1,342,177,280 bytes, past the limit"):
        tfs.read(write_zeros(path, 5, 1, chunk=256 * MIB))


def test_a_shard_of_fresh_optimiser_slots_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(window, "_FREE_EXPANSION_BYTES", MIB)
    weights, slots = "m_00000.weights.h5", "m_00001.weights.h5"
    with h5py.File(tmp_path / weights, "w") as file:
        file["vars/0"] = np.random.default_rng(0).integers(256, size=4 * MIB, dtype="uint8")
    with h5py.File(tmp_path / slots, "w") as file:
        add_zeros(file, "optimizer/vars/0", 8 * MIB)
    listed = write(
        tmp_path / "m.weights.json", json.dumps({"weight_map": {"/vars": weights, "/optimizer/vars": slots}})
    )
    assert value(tfs.read(listed, strict=True), "SELECT max(zero_count) FROM tensor_stats") == 8 * MIB


def test_a_chunk_over_the_limit_costs_its_tensor(path):
    with h5py.File(path, "w") as file:
        add_zeros(file, "vars/0", 513 * MIB, chunk=513 * MIB)
        add_zeros(file, "vars/1", MIB)
    db = tfs.read(path)
    assert rows(db, "SELECT name, zero_count FROM tensor_stats ORDER BY name") == [("vars/0", None), ("vars/1", MIB)]
    with pytest.raises(tfs.Error, match=r"537,919,488 bytes, over the limit of 536,870,912.*h5repack"):
        db.tensor("vars/0")


def test_a_chunk_that_holds_more_than_its_shape_is_not_unpacked(path):
    with pytest.raises(tfs.Error, match="a chunk expands past the size of its shape"):
        tfs.read(write_zeros(path, 1, 16, chunk=16)).tensor("vars/0")


@pytest.mark.parametrize("chunks", [(3, 300, 500), (1, 300, 7), (2, 7, 11), (1, 1, 499), (4, 400, 600)], ids=str)
def test_the_shape_of_chunks_changes_no_value(path, chunks):
    values = np.random.default_rng(0).random((3, 300, 500), "float32")
    with h5py.File(path, "w") as file:
        file.create_dataset("vars/0", data=values, chunks=chunks, maxshape=(None,) * 3, compression="gzip")
    assert np.array_equal(tfs.read(path, strict=True).tensor("vars/0"), values)


def test_the_summary_counts_values_at_their_unpacked_size(tfstats, path):
    assert "The 257 MiB of values were not looked at" in tfstats("summary", write_zeros(path, 1, 257 * MIB))[1]
    assert "No NaN or infinity in any tensor" in tfstats("summary", write_zeros(path, 1, MIB))[1]
