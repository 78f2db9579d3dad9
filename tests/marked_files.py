"""Files of every format, each with a number in it that no other has, and the way to find those numbers in tables."""

import json
import shutil
from collections import defaultdict

import h5py
import hlos
import numpy as np
import xspaces
from support import CPU, DATA, op, record, step, write

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_v1, write_v2
from tfstats_arrow.decode.framing import masked_crc

FIRST_MARK = 100_000  # above any value in the recorded weights
MARKED_TABLES = ("nodes", "scalars", "graph_nodes", "cost_nodes", "hlo_programs", "tensor_stats")


def _event(mark, **fields):
    return record(tfs.messages.Event(wall_time=1_700_000_000 + mark / 8, **fields).SerializeToString(), masked_crc)


def _trace(mark):
    return tfs.messages.RunMetadata(step_stats=step((CPU, [op(f"m{mark}", "MatMul", mark, mark)])))


def log_header(mark):
    return _event(mark, file_version="brain.Event:2")


def log_record(mark, step_number):
    """A trace for an even mark, and a scalar for an odd one. A later mark has a later time."""
    if mark % 2:
        return _event(mark, step=step_number, summary={"value": [{"tag": "a tag " * 9, "simple_value": mark}]})
    return _event(mark, step=step_number, tagged_run_metadata={"run_metadata": _trace(mark).SerializeToString()})


def _profile(path, mark):
    plane = xspaces.host(python=[xspaces.ev(f"m{mark}", 1, mark)])
    write(path, xspaces.space(plane, began=xspaces.BEGAN_NS + mark).SerializeToString())


def _trace_json(path, mark):
    events = [
        {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/host:CPU"}},
        {"ph": "M", "pid": 1, "name": "process_sort_index", "args": {"sort_index": 1}},
        {"ph": "X", "pid": 1, "tid": 1, "ts": 1, "dur": mark, "name": f"m{mark}", "args": {}},
    ]
    write(path, json.dumps({"displayTimeUnit": "ns", "traceEvents": [*events, {}]}))


def _weights(mark):
    return {"marked": np.full(9, mark, np.float32), "same": np.ones(300, np.float32)}


def mark_hdf5(path, tensor, mark):
    with h5py.File(path, "r+") as file:
        file[tensor][...] = mark


def _keras(path, mark):
    mark_hdf5(shutil.copyfile(DATA / "keras/custom.weights.h5", path), "answer/vars/0", mark)


def write_keras_shards(path, mark):
    """The `.weights.json` is the same for every mark."""
    for file in (DATA / "keras").glob("sharded*"):
        write(path.with_name(file.name), file.read_bytes())
    mark_hdf5(path.with_name("sharded_00001.weights.h5"), "layers/dense_2/vars/0", mark)


def _message(build):
    return lambda path, mark: write(path, build(mark).SerializeToString())


def _graph(mark):
    return tfs.messages.GraphDef(node=[{"name": f"m{mark}", "op": "NoOp"}], versions={"producer": 27})


def _cost_graph(mark):
    return tfs.messages.CostGraphDef(node=[{"name": f"m{mark}", "device": CPU, "id": 1, "compute_cost": 5}])


# By the name of the file that leads each. The first three record times.
WRITERS = {
    "run_metadata.pb": _message(_trace),
    "host.xplane.pb": _profile,
    "other.trace.json": _trace_json,
    "graph.pb": _message(_graph),
    "cost_graph.pb": _message(_cost_graph),
    "module.hlo.pb": _message(lambda mark: hlos.program(f"m{mark}", main=[hlos.hlo("x", "parameter", (2,))])),
    "v1.ckpt": lambda path, mark: write_v1(path, _weights(mark)),
    "v2.index": lambda path, mark: write_v2(path.with_suffix(""), _weights(mark)),
    "best.weights.h5": _keras,
    "sharded.weights.json": write_keras_shards,
}


def marks_in(db):
    """By table and mark, the run of each row that has it."""
    found = {name: defaultdict(list) for name in MARKED_TABLES}
    for name in MARKED_TABLES:
        column = {"scalars": "value", "tensor_stats": "max"}.get(name, "name")
        for row in getattr(db, name).select(["run", column]).to_pylist():
            value = row[column]
            mark = int(value[1:]) if isinstance(value, str) and value[1:].isdigit() else value
            if not isinstance(mark, str | None) and mark >= FIRST_MARK:
                found[name][int(mark)].append(row["run"])
    return found


def runs_by_mark(db):
    return {mark: runs for marks in marks_in(db).values() for mark, runs in marks.items()}
