import importlib.util
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FieldDescriptor
from support import DATA, SHARED, needs_shared

import tfstats_arrow as tfs
from tfstats_arrow.decode.pool import POOL, is_repeated


def test_the_shipped_descriptors_are_those_of_the_protos():
    build = pytest.importorskip("protos.build")

    def ours(data):
        return [file for file in descriptor_pb2.FileDescriptorSet.FromString(data).file if "tfstats" in file.name]

    assert ours(build.SHIPPED.read_bytes()) == ours(build.compile_descriptors()), "run `make generate`"


@pytest.mark.slow
@needs_shared
def test_every_field_has_tensorflows_number_and_type():
    type_names = {
        getattr(FieldDescriptor, name): name[5:].lower() for name in dir(FieldDescriptor) if name[:5] == "TYPE_"
    }
    checked = 0
    for line in (SHARED / "FIELDS.txt").read_text().splitlines():
        cells = line.split("\t")
        if line.startswith("#") or len(cells) < 5 or cells[0].startswith(("tensorflow.RunOptions", "tensorflow.Debug")):
            continue
        field = POOL.FindMessageTypeByName(cells[0]).fields_by_name[cells[1]]
        assert (field.number, is_repeated(field)) == (int(cells[2]), cells[4] in ("repeated", "map")), line
        if cells[4] != "map":
            inner = field.message_type or field.enum_type
            assert type_names[field.type] + (f":{inner.full_name}" if inner else "") == cells[3]
        checked += 1
    assert checked > 400


def test_a_trace_survives_a_round_trip_with_its_unknown_fields():
    unknown = b"\xf8\x07\x2a"  # field 127 = 42
    data = tfs.messages.RunMetadata.FromString((DATA / "traces/mlp_tf2.run_metadata.pb").read_bytes() + unknown)
    assert len(data.step_stats.dev_stats[0].node_stats) == 31
    assert data.SerializeToString().endswith(unknown)
    assert tfs.messages.RunMetadata.FromString(data.SerializeToString()) == data


def test_the_default_pool_is_left_to_tensorflow():
    assert tfs.messages.DataType.Name(tfs.messages.DT_HALF) == "DT_HALF"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindFileByName(tfs.messages.StepStats.DESCRIPTOR.file.name)
    with pytest.raises(AttributeError, match="NoSuchMessage"):
        _ = tfs.messages.NoSuchMessage


THEIRS = {
    "tensorboard": "from tensorboard.compat.proto.config_pb2 import RunMetadata",
    "tensorflow": "from tensorflow.core.protobuf.config_pb2 import RunMetadata",
}
OURS = "import tfstats_arrow as tfs; tfs.messages.StepStats; tfs.read"


@pytest.mark.slow
@pytest.mark.parametrize("package", THEIRS)
@pytest.mark.parametrize("ours_first", [True, False])
def test_live_messages_load_in_either_import_order(package, ours_first):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    alone = "import sys; assert not {'tensorflow', 'tensorboard'} & set(sys.modules)"
    imports = [OURS, alone, THEIRS[package]] if ours_first else [THEIRS[package], OURS]
    use = f"""
live = RunMetadata.FromString(open({str(DATA / "traces/mlp_tf2.run_metadata.pb")!r}, "rb").read())
db = tfs.read([live, live.step_stats, live.cost_graph])
print(len(db.nodes), len(db.cost_nodes))"""
    done = subprocess.run([sys.executable, "-c", "\n".join([*imports, use])], capture_output=True, text=True)
    assert done.stdout == "62 64\n", done.stderr
