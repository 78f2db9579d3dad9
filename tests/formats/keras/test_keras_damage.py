"""What damage to a Keras file costs, and what a file must not make us do."""

import gzip
import json
import os
import shutil
import struct
import sys
import zipfile

import h5py
import numpy as np
import pytest
from support import DATA, rows, value, write

import tfstats_arrow as tfs

pytestmark = pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
KERAS = DATA / "keras"
HASHES = "SELECT name, label, content_hash FROM tensor_stats WHERE content_hash IS NOT NULL"
KERNEL = "layers/conv1d/vars/0"  # window/kernel


def hashes(db):
    return {name: content for name, _, content in rows(db, HASHES)}


def lost(path, original="mixed.weights.h5"):
    """The tensors that cannot be read. All others must have their values."""
    sound, found = hashes(tfs.read(KERAS / original)), hashes(tfs.read(path))
    assert found.items() <= sound.items()
    return sound.keys() - found.keys()


def damage(path):
    db = tfs.read(path)
    db.sql("FROM tensor_stats").fetchall()
    return "\n".join(message for (message,) in rows(db, "SELECT message FROM problems WHERE severity = 'damage'"))


@pytest.fixture
def weights(tmp_path):
    return write(tmp_path / "m.weights.h5", (KERAS / "mixed.weights.h5").read_bytes())


@pytest.fixture
def shards(tmp_path):
    for file in KERAS.glob("sharded*"):
        shutil.copy(file, tmp_path)
    return tmp_path / "sharded.weights.json"


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def address_of(path, name):
    with h5py.File(path) as file:
        return h5py.h5o.get_info(file[name].id).addr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mixed.weights.h5", "mixed.keras", "legacy.h5"])
def test_a_cut_file_keeps_what_came_before_the_cut(tmp_path, name):
    cut = write(tmp_path / name, (KERAS / name).read_bytes()[:-3000])
    missing = lost(cut, name)
    assert missing and all(each.startswith("optimizer") for each in missing)  # which Keras writes last
    assert "cut off" in damage(cut)


def test_a_ruined_tensor_costs_only_itself(weights):
    overwrite(weights, address_of(weights, "layers/batch_normalization/vars/1"), b"\xff" * 16)
    assert lost(weights) == {"layers/batch_normalization/vars/1"}
    db = tfs.read(weights)
    assert value(db, "SELECT label FROM tensors WHERE name = 'layers/batch_normalization/vars/2'") == "norm/moving_mean"
    with pytest.raises(tfs.Error, match="batch_normalization/vars/1"):
        db.tensor("norm/beta")


@pytest.mark.slow
def test_a_ruined_group_costs_its_layer(weights):
    overwrite(weights, address_of(weights, "layers/conv1d"), b"\xff" * 16)
    assert lost(weights) == {KERNEL}
    assert "layers/conv1d" in damage(weights)
    assert not value(tfs.read(weights), "SELECT is_complete FROM checkpoints")


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 8])
def test_ruined_layer_names_cost_no_tensor(weights, size):
    """The library would go round and round an empty entry in its heap of strings."""
    overwrite(weights, weights.read_bytes().index(b"GCOL") + 16, bytes(8) + size.to_bytes(8, "little") + bytes(24))
    assert lost(weights) == set()
    assert "name" in damage(weights)


@pytest.mark.slow
def test_a_heap_of_names_whose_gaps_form_a_ring_costs_its_group(weights):
    data = weights.read_bytes()
    start = data.index(b"HEAP", address_of(weights, "layers/conv1d/vars"))
    gap, address = struct.unpack_from("<QQ", data, start + 16)
    overwrite(weights, address + gap, struct.pack("<Q", gap))
    assert lost(weights) == {KERNEL}
    assert "heap of names" in damage(weights)


def test_a_tree_that_is_its_own_child_costs_its_group(weights):
    start = weights.read_bytes().index(b"TREE", address_of(weights, "layers/conv1d/vars"))
    overwrite(weights, start + 5, b"\x01")
    overwrite(weights, start + 32, struct.pack("<Q", start))
    assert lost(weights) == {KERNEL}


@pytest.mark.slow
def test_a_changed_value_in_an_archive_fails_its_checksum(tmp_path):
    path = write(tmp_path / "m.keras", (KERAS / "mixed.keras").read_bytes())
    assert not damage(path)
    overwrite(path, value(tfs.read(path), "SELECT offset_bytes FROM tensor_slices WHERE name = ?", KERNEL), b"odd")
    assert "checksum" in damage(path)


@pytest.mark.slow
def test_a_damaged_config_costs_no_tensor(tmp_path):
    data = (KERAS / "mixed.keras").read_bytes().replace(b'{"module"', b'?"module"', 1)
    assert lost(path := write(tmp_path / "m.keras", data), "mixed.keras") == set()
    assert "config.json" in damage(path)


def test_a_file_that_is_saved_over_gives_no_mixed_values(weights):
    db = tfs.read(weights)
    weights.write_bytes((KERAS / "legacy.h5").read_bytes())
    os.utime(weights, ns=(1, 1))
    with pytest.raises(tfs.Error, match="has changed"):
        db.tensor("window/kernel")


def test_a_missing_shard_costs_its_tensors(shards):
    last = shards.with_name("sharded_00002.weights.h5")
    with h5py.File(last) as file:
        held = {f"optimizer/vars/{key}" for key in file["optimizer/vars"]}
    last.unlink()
    assert lost(shards) == held
    assert rows(tfs.read(shards), "SELECT path, kind FROM problems") == [(str(last), "missing")]


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1])
def test_a_shard_without_its_list_is_not_taken_for_a_model(shards, number):
    shards.unlink()
    assert "one shard of several" in damage(shards.with_name(f"sharded_0000{number}.weights.h5"))


def test_numbered_checkpoints_are_not_taken_for_shards(tmp_path):
    for number in range(2):
        shutil.copy(KERAS / "custom.weights.h5", tmp_path / f"net_0000{number}.weights.h5")
    assert rows(tfs.read(tmp_path, strict=True), "SELECT step FROM checkpoints ORDER BY step") == [(0,), (1,)]


@pytest.mark.parametrize("name", ["../a_00000.weights.h5", "/a_00000.weights.h5", "notes.txt", 5])
def test_a_list_of_shards_leads_nowhere_else(shards, name):
    with pytest.raises(tfs.Error, match="not the name of a shard"):
        tfs.read(write(shards, json.dumps({"weight_map": {"/vars": name}})))


def external_link(file, other):
    file[KERNEL] = h5py.ExternalLink(other, KERNEL)


def soft_link_through_it(file, other):
    file["out"] = h5py.ExternalLink(other, "/")
    file[KERNEL] = h5py.SoftLink(f"/out/{KERNEL}")


def external_storage(file, other):
    file.create_dataset(KERNEL, (4,), "float32", external=[(other, 0, 16)])


def virtual_dataset(file, other):
    layout = h5py.VirtualLayout((2, 3, 3), "float32")
    layout[:] = h5py.VirtualSource(other, KERNEL, (2, 3, 3))
    file.create_virtual_dataset(KERNEL, layout)


def filter_plugin(file, other):
    dataset = file.create_dataset(KERNEL, (4,), "float32", chunks=(4,), compression=32015, allow_unknown_filter=True)
    dataset.id.write_direct_chunk((0,), bytes(16))


def never_written(file, other):
    file.create_dataset(KERNEL, (1 << 40,), "float32")


def chunks_never_written(file, other):
    file.create_dataset(KERNEL, (1 << 40,), "float32", chunks=(4,))[:4] = 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (external_link, "links are not followed"),
        (soft_link_through_it, "links are not followed"),
        (external_storage, "in another file"),
        (virtual_dataset, "in another file"),
        (filter_plugin, "plugins are not loaded"),
        (never_written, "never written"),
        (chunks_never_written, "never written"),
    ],
)
def test_only_values_that_are_in_the_file_are_read(weights, tmp_path, plant, cause):
    other = shutil.copy(weights, tmp_path / "other.h5")
    with h5py.File(weights, "r+") as file:
        del file[KERNEL]
        plant(file, str(other))
    assert lost(weights) == {KERNEL}
    with pytest.raises(tfs.Error, match=cause):
        tfs.read(weights).tensor("window/kernel")


def test_a_group_that_contains_itself_is_listed_once(weights):
    with h5py.File(weights, "r+") as file:
        file["layers/conv1d/all"], file["layers/conv1d/root"] = file["layers"], file["/"]
    assert lost(weights) == set()


@pytest.mark.parametrize(
    "options",
    [{"dtype": ">f4"}, {"compression": "gzip", "shuffle": True, "fletcher32": True}, {"compression": "lzf"}],
    ids=str,
)
def test_a_file_that_another_tool_has_repacked(weights, options):
    values = np.arange(300 * 500, dtype="float32").reshape(300, 500)  # over two blocks
    with h5py.File(weights, "r+") as file:
        del file[KERNEL]
        file.create_dataset(KERNEL, data=values, **options)
    assert np.array_equal(tfs.read(weights, strict=True).tensor("window/kernel"), values)


def test_a_compressed_file_says_how_to_read_it(tmp_path):
    with zipfile.ZipFile(KERAS / "mixed.keras") as archive:
        archive.extractall(tmp_path / "unzipped")
    packed = shutil.make_archive(tmp_path / "m", "zip", tmp_path / "unzipped")
    with pytest.raises(tfs.Error, match="unzip it"):
        tfs.read(packed)
    assert rows(tfs.read(tmp_path / "unzipped"), HASHES) == rows(tfs.read(KERAS / "mixed.keras"), HASHES)
    with pytest.raises(tfs.Error, match="unpack it"):
        tfs.read(write(tmp_path / "m.h5.gz", gzip.compress((KERAS / "legacy.h5").read_bytes())))


def test_a_data_set_in_hdf5_is_only_a_note(weights, tmp_path):
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file["images"] = np.full(3, np.nan)
    write(tmp_path / "class.weights.json", '{"cat": 1, "dog": 2}')
    db = tfs.read(tmp_path, strict=True)
    assert rows(db, "SELECT path FROM checkpoints") == [(str(weights),)]
    assert "without Keras weights" in value(db, "SELECT message FROM problems")


def hide_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for name in ("hdf5", "listing"):
        monkeypatch.delitem(sys.modules, f"tfstats_arrow.formats.keras.{name}", raising=False)
        monkeypatch.delattr(f"tfstats_arrow.formats.keras.{name}", raising=False)


@pytest.mark.parametrize("name", ["mixed.keras", "mixed.weights.h5", "legacy.h5", "sharded.weights.json"])
def test_without_the_extra_the_error_names_it(monkeypatch, name):
    hide_h5py(monkeypatch)
    with pytest.raises(tfs.Error, match=r"tfstats-arrow\[keras\]"):
        tfs.read(KERAS / name)


@pytest.mark.slow
def test_an_export_reads_the_file_once_the_extra_is_there(monkeypatch, tmp_path):
    logs, dataset = shutil.copytree(DATA / "checkpoints/keras3", tmp_path / "logs"), tmp_path / "dataset"
    os.utime(shutil.copy(KERAS / "narrow.keras", logs), (1, 1))
    with monkeypatch.context() as patch:
        hide_h5py(patch)
        tfs.export(logs, dataset, workers=1, strict=True)
    assert "tfstats-arrow[keras]" in value(tfs.read(dataset), "SELECT message FROM problems")
    tfs.export(logs, dataset, workers=1)
    assert rows(tfs.read(dataset), "SELECT format FROM checkpoints ORDER BY format") == [("keras",), ("v2",)]
    assert rows(tfs.read(dataset), "FROM problems") == []


def test_a_layer_of_the_config_that_has_no_weights(tmp_path):
    with zipfile.ZipFile(KERAS / "mixed.keras") as archive:
        archive.extractall(tmp_path)
    assert not damage(tmp_path / "model.weights.h5")
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        del file["layers/conv1d"]
    assert damage(tmp_path / "model.weights.h5") == "its config has the layer 'window', whose weights are missing"


def test_a_shard_that_is_not_listed_is_a_broken_save_unless_it_is_an_old_one(shards):
    shutil.copy(shards.with_name("sharded_00002.weights.h5"), shards.with_name("sharded_00003.weights.h5"))
    assert not damage(shards)
    write(shards.with_name("sharded_00003.weights.h5"), b"\x89HDF\r\n\x1a\n")
    assert "the save was broken off" in damage(shards)
