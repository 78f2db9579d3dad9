"""What a profiler leaves beside a profile, and what it says of a GPU that was not used, is no damage."""

import gzip

import pytest
from hlos import hlo, program
from support import DATA, SHARED, needs_shared, rows, value, write
from xspaces import PROFILES, ev, gpu, host, memory, plane, read

import tfstats_arrow as tfs

PROFILE = (PROFILES / "jax.xplane.pb").read_bytes()
GRAPH = tfs.messages.GraphDef(node=[{"name": "x", "op": "Neg"}]).SerializeToString()
TABLE = next((DATA / "checkpoints/training").glob("*.index")).read_bytes()  # XProf's tables have this format too
SIDE_FILES = {
    "vm.kernel_stats.pb": b"",
    "vm.input_pipeline.pb": b"\x0a\x03CPU\x12\x09\x09" + bytes(8),
    "vm.overview_page.pb": b"\x12\x02\x20\x01",
    "vm.tensorflow_stats.pb": GRAPH,  # any message can happen to fit one of ours
    "vm.memory_profile.json.gz": gzip.compress(b"{}"),
    "op_profile.json": b"",
    "ALL_HOSTS.op_stats.pb": b"",
    "ALL_HOSTS.op_stats_v2.pb": b"\x0a\x00",
    "ALL_HOSTS.smart_suggestion.pb": b"",
    "NO_HOST.dcn_collective_stats.pb": b"",
    "NO_MODULE.hlo_proto.pb": b"",
    "vm.SSTABLE": TABLE,
    "vm.trie.SSTABLE": TABLE,
    ".cached_tools.json": b'{"version": 1}',
    "cache_version.txt": b"2.24.0",
}
NO_CUPTI = "vm: Failed to load libcupti (is it installed and accessible?)"
FORMATS = "SELECT format FROM sources ORDER BY format"


def with_side_files(folder):
    for name, content in {"vm.xplane.pb": PROFILE, **SIDE_FILES}.items():
        write(folder / name, content)
    return folder


@pytest.mark.parametrize("folder", ["plugins/profile/10_00_00", "copied"])
def test_side_files_go_unmentioned(tmp_path, folder):
    with_side_files(tmp_path / folder)
    write(tmp_path / "events.out.tfevents.1.vm.profile-empty", b"")
    db = tfs.read(tmp_path, strict=True)
    assert (rows(db, FORMATS), len(db.problems)) == ([("xspace",)], 0)


def test_a_shell_s_glob_may_name_them_with_their_profile(tmp_path):
    assert rows(tfs.read(list(with_side_files(tmp_path).glob("*.pb")), strict=True), FORMATS) == [("xspace",)]


def test_they_are_no_damage_once_their_profile_is_deleted(tmp_path):
    (with_side_files(tmp_path / "plugins/profile/10_00_00") / "vm.xplane.pb").unlink()
    write(tmp_path / "graph.pb", GRAPH)
    assert len(tfs.read(tmp_path, strict=True).sources) == 1


@pytest.mark.slow
def test_an_export_leaves_them_out(tmp_path):
    db = tfs.export(with_side_files(tmp_path / "logs"), tmp_path / "dataset", workers=1)
    assert (rows(db, FORMATS), len(db.problems)) == ([("xspace",)], 0)


def test_a_file_of_such_a_name_is_read_if_it_is_named_alone_or_lies_elsewhere(tmp_path):
    beside = with_side_files(tmp_path / "plugins/profile/10_00_00") / "vm.tensorflow_stats.pb"
    write(tmp_path / "model/input_pipeline.pb", GRAPH)
    assert len(tfs.read(beside).graph_nodes) == len(tfs.read(tmp_path).graph_nodes) == 1


def test_a_program_that_xprof_copied_out_counts_only_without_its_profile(tmp_path):
    write(tmp_path / "jit_copy(1).hlo_proto.pb", program("jit_copy", main=[hlo("a", "iota")]).SerializeToString())
    assert rows(tfs.read(tmp_path), FORMATS) == [("hlo",)]
    assert rows(tfs.read(with_side_files(tmp_path)), FORMATS) == [("xspace",)]


def test_an_empty_profile_among_them_is_still_damage(tmp_path):
    write(with_side_files(tmp_path) / "other.xplane.pb", b"")
    with pytest.raises(tfs.Error, match=r"other\.xplane\.pb: the file is empty"):
        tfs.read(tmp_path, strict=True)


@pytest.mark.parametrize("message", [NO_CUPTI, "vm: No GPU detected."])
@pytest.mark.parametrize("idle", [[], [plane("/device:GPU:0", {}, core_count=20)]], ids=["no GPU", "an idle GPU"])
def test_a_missing_cupti_is_a_note_if_no_gpu_was_used(message, idle):
    db = read(host(main=[ev("a:Neg", 0, 5)]), *idle, errors=[message])
    assert rows(db, "SELECT severity, kind FROM problems") == [("note", "profiler_error")]
    assert message.removesuffix(".") in value(db, "SELECT message FROM problems")


@pytest.mark.parametrize(
    "planes",
    [
        [host(main=[ev("a:Neg", 0, 5), memory("Allocation", 1, 64, 256, allocator="GPU_0_bfc")])],
        [host(main=[ev("a:Neg", 0, 5)]), gpu(ev("kernel", 1, 2))],
    ],
    ids=["an allocation", "a kernel"],
)
def test_a_missing_cupti_is_damage_if_a_gpu_was_used(planes):
    with pytest.warns(tfs.InputWarning, match="libcupti"):
        db = read(*planes, errors=[NO_CUPTI])
    assert value(db, "SELECT severity FROM problems WHERE kind = 'profiler_error'") == "damage"


@pytest.mark.slow
@needs_shared
def test_a_folder_that_an_old_tensorflow_wrote(tfstats):
    assert tfstats("check", SHARED / "corpus/profiles/keras_2020").status == 0
    assert "damage" not in tfstats("summary", SHARED / "corpus/profiles/keras_2020").out.lower()
