"""Mutates our own files, and feeds them to our own parsers. test_fuzz.py is a short run; for a longer one:

PYTHONPATH=. python tests/fuzzing.py TARGET COUNT [SEED]
"""

import gzip
import json
import re
import struct
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from unittest import mock

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from summaries import curve, hparams, logged, simple, tensor, tf2_scalar
from support import DATA, ROOT, record, trace_event
from wire_strategies import tagged, varint
from xspaces import ev, gpu, host, memory, plane, space

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import checksum, write_table
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.files import tfrecord
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.window import open_window
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of
from tfstats_arrow.decode.text import grammar, parse_quickly
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.checkpoints import table_file, v2
from tfstats_arrow.formats.graphs import graph_def as graphs

NUMBERS = [0, 1, 2, 7, 19, 64, 127, 128, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, 2**63, 2**64 - 1, -2]
BINARY_PIECES = [*map(varint, NUMBERS), b"\0" * 4, b"\xff" * 11, b"\x0b", b"\x0c", b"\x0b" * 101, "é字😀".encode()]
TEXT_PIECES = [
    *(str(sign * number).encode() for number in NUMBERS for sign in (1, -1)),
    *rb"""{ } < > [ ] : , ; " ' # \ \\ \" \0 \377 \400 \x4 \u0041 \n 0 00 0x - + . e E f _ nan inf true 1e39""".split(),
    *(b"\n", b" ", b"\t", b"\r", b"\0", "é".encode(), "字".encode(), "\u2028".encode()),
]
BINARY_SEEDS = {
    "StepStats": "traces/*.run_metadata.pb",
    "CostGraphDef": "traces/*.run_metadata.pb",
    "GraphDef": "graphs/*.graph_def.pb",
    "XSpace": "profiles/jax.xplane.pb",
    "XLine": "profiles/jax.xplane.pb",
}
# The types that the recorded files lack.
RARE_TEXT = {
    "StructuredValue": "tuple_value { values { int64_value: -5 } values { float64_value: 1.5e-3 } }",
    "GraphDebugInfo": 'files: "a\\n" frames_by_id { key: 77 value { line: 3 } }',
}


def mutated(random, seed, pieces):
    data = bytearray(seed)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, other = random.randint(0, len(data)), random.randint(0, len(data))
        match random.randrange(8):
            case 0 | 1:
                data[at : at + 1] = random.randbytes(1)
            case 2:
                piece = random.choice(pieces)
                data[at : at + len(piece)] = piece
            case 3:
                data[at:at] = random.choice(pieces)
            case 4:
                data[at:at] = data[other : other + random.randint(1, 64)]
            case 5:
                del data[at : at + random.choice([1, 1, 8, len(data)])]
            case _:
                if word := re.compile(rb"(?<=: )\S+|(?<=\x08).").search(data, at):
                    data[word.start() : word.end()] = b"".join(random.choices(pieces, k=random.choice([1, 1, 2])))
    return bytes(data)


def reshaped(random, message):
    """Change a field somewhere inside, and keep the lengths around it right, so that the change gets far."""
    try:
        fields = [(n, kind, message[start:end]) for n, kind, start, end in wire.fields(memoryview(message))]
    except MalformedError:
        fields = []
    if not fields:
        return mutated(random, message, BINARY_PIECES)
    number, kind, value = fields[at := random.randrange(len(fields))]
    if random.random() < 0.1:
        fields[at : at + 1] = [(random.choice([number, random.randint(1, 18)]), kind, value)] * random.choice([0, 1, 2])
    elif kind == wire.DELIMITED:
        fields[at] = number, kind, reshaped(random, value)
    else:
        fields[at] = number, kind, random.randbytes(len(value)) if kind else varint(random.choice(NUMBERS))
    return b"".join(tagged(*field) for field in fields)


def reshaped_often(random, data, kind):
    """Of all changes but the last, only those stay that leave a valid message."""
    for _ in range(random.choice([0, 3, 10, 40])):
        with suppress(DecodeError):
            kind.FromString(changed := reshaped(random, data))
            data = changed
    return reshaped(random, data)


@cache
def seeds(name):
    """Small messages of a type: a few rows or nodes at a time."""
    found = []
    for path in sorted(DATA.glob(BINARY_SEEDS[name])):
        part = {"StepStats": "step_stats", "CostGraphDef": "cost_graph"}.get(name)
        whole = getattr(tfs.messages, "RunMetadata" if part else name.replace("XLine", "XSpace")).FromString(
            path.read_bytes()
        )
        message = getattr(whole, part) if part else whole
        if name == "StepStats":
            for track in message.dev_stats:
                for at in range(0, len(track.node_stats), 4):
                    rows = {"device": track.device, "node_stats": track.node_stats[at : at + 4]}
                    found.append(type(message)(dev_stats=[rows]))
        elif name == "XLine":
            found += [line for plane in message.planes for line in plane.lines]
        elif name == "XSpace":
            found += [type(message)(planes=[plane]) for plane in message.planes]
        else:
            found += [type(message)(node=message.node[at : at + 3]) for at in range(0, len(message.node), 3)]
            if name == "CostGraphDef":
                found.append(type(message)(cost=[{"cost": 1.5, "dimension": "flops"}]))
            else:
                found += [type(message)(library={"function": [function]}) for function in message.library.function]
    return [(one.SerializeToString(deterministic=True), text_format.MessageToString(one).encode()) for one in found]


def some_binary(random):
    name = random.choice(list(BINARY_SEEDS))
    data = random.choice(seeds(name))[0]
    for _ in range(random.randint(1, 3)):
        data = reshaped(random, data) if random.random() < 0.85 else mutated(random, data, BINARY_PIECES)
    return name, data


def some_text(random):
    name = random.choice([*BINARY_SEEDS, *RARE_TEXT])
    seed = RARE_TEXT[name].encode() if name in RARE_TEXT else random.choice(seeds(name))[1]
    return name, mutated(random, seed, TEXT_PIECES)


def canonical(message):
    return message.SerializeToString(deterministic=True)


def check_text(name, text):
    """Whether the fast path took the text. If it did, the runtime has to agree."""
    kind = getattr(tfs.messages, name)
    taken = parse_quickly(text, ours := kind())
    assert canonical(ours) == (canonical(text_format.Parse(text, kind())) if taken else b""), text
    return taken


def tables_or_an_error(source, **options):
    """Whether it gave tables."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", tfs.InputWarning)
        try:
            db = tfs.read(source, **options)
        except tfs.Error:
            return False
        for name in TABLES:
            getattr(db, name).validate(full=True)
        for name in db.tensors["name"].to_pylist() + db.graph_nodes["graph_node_id"].to_pylist():
            with suppress(tfs.Error):
                db.tensor(name, max_bytes=1 << 20)
    return True


def text(random):
    name, data = some_text(random)
    return check_text(name, data.decode(errors="replace"))


def messages(random):
    """Through to the tables, in every encoding."""
    name, data = some_binary(random)
    if (form := random.random()) < 0.1:
        data = mutated(random, random.choice(seeds(name))[1], TEXT_PIECES)
    elif form < 0.2:
        message = getattr(tfs.messages, name).FromString(random.choice(seeds(name))[0])
        data = mutated(random, json_format.MessageToJson(message, sort_keys=True).encode(), TEXT_PIECES)
    return tables_or_an_error(data, kind=random.choice([name, name, None]))


def records(random):
    """Every byte is in a record or a skipped range, no record is made up, and none that is whole is lost."""
    payloads = [bytes([number]) + random.randbytes(random.choice([0, 9, 100, 100, 70_000])) for number in range(6)]
    sound = [record(payload, checksum) for payload in payloads]
    data = b"".join(mutated(random, one, BINARY_PIECES) if random.random() < 0.2 else one for one in sound)
    at, found, gaps = 0, [], [b""]
    with open_window(gzip.compress(data, 1) if random.random() < 0.1 else data) as window:
        for item in tfrecord.records(window):
            length = item.length if isinstance(item, Problem) else len(item.data)
            assert (item.offset, length > 0) == (at, True)
            if isinstance(item, Problem):
                gaps[-1] += data[at : at + length]
            else:
                messages = [bytes(item.message(index)) for index in range(len(item.ends))]
                assert data[at : at + length] == b"".join(sound[payloads.index(each)] for each in messages)
                found += messages
                gaps.append(b"")
            at += length
    assert at == len(data)
    # Not a count over all of the data: by chance two records can share a byte, and then only one is read.
    assert not any(one in gap for gap in gaps for one in sound)
    return found == payloads


def events(random):
    """Damage under a checksum that holds."""
    graph = tfs.messages.GraphDef.FromString(random.choice(seeds("GraphDef"))[0])
    stats = tfs.messages.StepStats.FromString(random.choice(seeds("StepStats"))[0])
    trace = canonical(tfs.messages.RunMetadata(step_stats=stats, function_graphs=[{"partition_graphs": [graph]}]))
    value = {"metadata": {"plugin_data": {"plugin_name": "graph_run_metadata"}}, "tensor": {"string_val": [trace]}}
    contents = [{"summary": {"value": [value]}}, {"tagged_run_metadata": {"tag": "t", "run_metadata": trace}}]
    contents += [{"meta_graph_def": canonical(tfs.messages.MetaGraphDef(graph_def=graph))}]
    event = canonical(tfs.messages.Event(wall_time=1.5, step=3, **random.choice(contents)))
    return tables_or_an_error(record(reshaped(random, event), checksum) + trace_event(0) * random.randint(0, 1))


@cache
def summary_events():
    kinds = tfs.messages
    values = [
        simple("a", 1.5),
        tf2_scalar("b", 2.5),
        tensor("c", "scalars", kinds.DT_DOUBLE, [1], double_val=[0.1]),
        tensor("d", "scalars", kinds.DT_HALF, half_val=[0x3E00]),
        tensor("e", "histograms", kinds.DT_DOUBLE, [2, 3], tensor_content=struct.pack("<6d", 0, 1, 5, 1, 2, 6)),
        {"tag": "f", "histo": {"min": -1, "max": 2, "bucket_limit": [0, 1, 3], "bucket": [1, 0, 2]}},
        tensor("g", "text", kinds.DT_STRING, [2, 1], string_val=[b"x", b"y"]),
    ]
    return [framed[12:-4] for framed in (*(logged(1, value) for value in values), hparams(lr=0.1, name="adam"))]


def summaries(random):
    """Damage under a checksum that holds costs none of the values around it. Whether it went unnoticed."""
    event = random.choice(summary_events())
    for _ in range(random.randint(1, 3)):
        event = reshaped(random, event)
    data = curve("kept", [0]) + record(event, checksum) + curve("kept", [2])
    assert tables_or_an_error(data)
    with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
        db = tfs.read(data)
        assert [row["value"] for row in db.scalars.to_pylist() if row["tag"] == "kept"] == [0, 2]
    return "damage" not in db.problems["severity"].to_pylist()


@cache
def recorded_programs():
    """A profile of many small programs, and the key of each."""
    space = tfs.messages.XSpace.FromString(gzip.decompress((DATA / "xla/programs/host.xplane.pb.gz").read_bytes()))
    return canonical(space), sorted(_program_types(space))


def _program_types(space):
    return next(plane for plane in space.planes if plane.name == "/host:metadata").event_metadata


def programs(random):
    """One of XLA's programs, as a dump or, more rarely, in its profile and through the analyses that read it."""
    profile, keys = recorded_programs()
    space = tfs.messages.XSpace.FromString(profile)
    stat = _program_types(space)[random.choice(keys)].stats[0]
    for _ in range(random.choice([1, 2, 4, 8])):
        stat.bytes_value = reshaped(random, stat.bytes_value)
    if random.random() < 0.95:
        return tables_or_an_error(stat.bytes_value, kind="hlo")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", tfs.InputWarning)
        db = tfs.read(space)
        assert min(map(len, (db.time_by_line, db.program_lines, db.roofline, db.memory_curve, db.critical_path()))) > 0
    return len(db.hlo_programs) == len(keys)


HLO_PIECES = [*(bytes([each]) for each in b'(){}[],"\\#%=?\n'), b"-1", b"9" * 30, b"ROOT ", b"-start", b"/*", b"{" * 40]


def hlo_text(random):
    """A dump's text or one of the files beside it, through to the advice and a diff."""
    folder = DATA / "dumps" / random.choice(["loops", "replicated", "mlp"])
    files = sorted(folder.glob("module*.txt"))
    damaged = random.choice([*files, *[file for file in files if file.name.endswith("after_optimizations.txt")] * 3])
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            data = file.read_bytes()
            Path(scratch, file.name).write_bytes(mutated(random, data, HLO_PIECES) if file == damaged else data)
        if (is_read := tables_or_an_error(scratch)) and random.random() < 0.05:
            with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
                tfs.read(scratch).findings()
                tfs.diff(folder, scratch)
    return is_read


@cache
def whole_profiles():
    """Recorded on a CPU, and built for a GPU and a TPU."""
    marks = [ev("train", 100 * n, 90, step_num=n) for n in range(3)]
    ops = [ev("net/a:MatMul", 100 * n + 1, 9) for n in range(3)]
    calls = [ev("cudaLaunchKernel", 100 * n + 2, 2, correlation_id=n + 1) for n in range(3)]
    held = [memory("Allocation", 3, 64, 256, "GPU_0_bfc"), memory("Deallocation", 150, 64, 256, "GPU_0_bfc")]
    kernels = [ev("gemm", 100 * n + 5, 50, correlation_id=n + 1, tf_op="net/a:MatMul") for n in range(3)]
    on_tpu = {
        "Steps": [ev(str(n), 100 * n, 90, group_id=n) for n in range(3)],
        "XLA Modules": [ev("jit_f(1)", 100 * n, 80, run_id=n) for n in range(3)],
        "XLA Ops": [ev("%fusion.1 = f32[8]{0} fusion()", 100 * n + 1, 70) for n in range(3)],
    }
    built = space(host(main=marks + ops + calls + held), gpu(*kernels)), space(plane("/device:TPU:0", on_tpu))
    recorded = [gzip.decompress(path.read_bytes()) for path in sorted(DATA.glob("causes/*.gz"))]
    return [*recorded, (DATA / "profiles/keras.xplane.pb").read_bytes(), *map(canonical, built * 3)]


def xspace(random):
    """A whole profile, whose planes refer to each other. Now and then, through to the summary."""
    data = reshaped_often(random, random.choice(whole_profiles()), tfs.messages.XSpace)
    gave_tables = tables_or_an_error(data, kind="xspace")
    if gave_tables and random.random() < 0.03:
        with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
            assert str(tfs.read(data, kind="xspace").summary())
    return gave_tables


def trace_json(random):
    """Values of the wrong size or type in valid JSON, or else damage to the text."""
    events = []
    for pid, name in enumerate(["/host:CPU", "/device:GPU:0"]):
        events += [
            {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}},
            {"ph": "M", "pid": pid, "name": "process_sort_index", "args": {"sort_index": pid}},
            {"ph": "M", "pid": pid, "tid": 1, "name": "thread_name", "args": {"name": "Stream #1(Compute)"}},
        ]
        for args in ({"step_num": "1"}, {"long_name": "a:Add"}, {"correlation_id": "7", "tf_op": "a:Add"}):
            events.append({"ph": "X", "pid": pid, "tid": 1, "ts": len(events), "dur": 9.5, "name": "n", "args": args})
    values = [*NUMBERS, -(2**63), 1e300, 9e12, -9e12, float("nan"), None, True, "", "\ud800", "1e999", [], {}]
    for event in random.choices(events, k=random.choice([1, 2, 4])):
        fields = event["args"] if isinstance(event["args"], dict) and event["args"] and random.random() < 0.3 else event
        fields[random.choice(list(fields))] = random.choice(values)
    data = json.dumps({"traceEvents": events}).encode()
    return tables_or_an_error(mutated(random, data, TEXT_PIECES) if random.random() < 0.2 else data, kind="trace_json")


def shapes(random):
    """A whole graph, so that a changed attribute or shape reaches the rules of the nodes that it feeds."""
    data = random.choice(sorted(DATA.rglob("*.graph_def.pb"))).read_bytes()
    return tables_or_an_error(reshaped_often(random, data, tfs.messages.GraphDef), kind="graph_def")


def checkpoints(random):
    """With the checksums off, so that damage reaches the parsers behind them."""
    folders = ["v1_dtypes", "v1_sharded", "v1_snappy", "awkward_v1", "v2_all_dtypes", "v2_sharded", "iterator"]
    paths = sorted((DATA / "checkpoints" / random.choice(folders)).glob("*ckpt*"))
    victim = random.choice(paths)
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            Path(folder, path.name).write_bytes(data := path.read_bytes())
            if path is victim and ".data-" not in path.name and random.random() < 0.6:
                entries = list(_entries(data))
                key, value = entries[at := random.choice([0, random.randrange(len(entries))])]
                entries[at] = key, reshaped(random, value)
                write_table(Path(folder, path.name), entries)
            elif path is victim:
                Path(folder, path.name).write_bytes(mutated(random, data, BINARY_PIECES))
        with mock.patch.object(table_file, "masked_crc", lambda _: mock.ANY), mock.patch.object(v2, "_verify"):
            return tables_or_an_error(folder)


def keras(random):
    """HDF5 finds its parts by their addresses, so most changes leave the other bytes in place."""
    pattern = random.choice(["narrow.keras", "sequences.keras", "custom.weights.h5", "legacy.h5", "sharded*"])
    paths = sorted((DATA / "keras").glob(pattern))
    victim = random.choice(paths)
    data = bytearray(victim.read_bytes())
    used = [at for at, byte in enumerate(data) if byte]
    if random.random() < 0.2:
        data = mutated(random, data, BINARY_PIECES)
    else:
        for at in random.choices(used, k=random.choice([1, 4, 30])):
            number = struct.pack("<Q", random.choice([*NUMBERS[:-1], random.randrange(len(data))]))
            piece = random.choice([random.randbytes(1), number[:1], number])
            data[at : at + len(piece)] = piece
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            Path(folder, path.name).write_bytes(data if path is victim else path.read_bytes())
        return tables_or_an_error(folder)


def _entries(data):
    with RangeReader() as reader:
        table = table_file.TableFile(File("", data), reader)
        yield from ((key, bytes(value)) for block in table.blocks for key, value in table.read(block, reader).items())


def core(random, count, folder, flags=()):
    """The C++ core under ASan and UBSan, which end it at the first fault."""
    plans = [graphs.PLAN if name == "GraphDef" else plan_for(descriptor_of(name)) for name in BINARY_SEEDS]
    texts = [*BINARY_SEEDS, *RARE_TEXT]
    slots = [[(s.parent, s.number, s.type, s.repeated, s.oneof) for s in plan] for plan in plans]
    (folder / "tables").write_text(_words((slots, [grammar(descriptor_of(name)) for name in texts])))
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS", *flags]
    sources = [f"-I{ROOT}/src/tfstats_arrow/decode/core", ROOT / "tests/sanitized_core.cpp"]
    subprocess.run(["c++", "-std=c++17", *checks, *sources, "-o", folder / "core"], check=True)
    # Leak detection needs ptrace, which a container may refuse.
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
    with subprocess.Popen([folder / "core", folder / "tables"], **options) as process:
        for number in range(count):
            name, data = (some_text if number % 2 else some_binary)(random)
            process.stdin.write(struct.pack("=II", texts.index(name) + number % 2 * len(plans), len(data)) + data)
        counts = process.communicate()[0].split()
    assert process.returncode == 0
    return Counter(dict(zip((True, False), map(int, counts), strict=True)))


def _words(value):
    if isinstance(value, str | int):
        return value if isinstance(value, str) else str(int(value))
    items = value.items() if isinstance(value, dict) else value
    return " ".join(map(_words, items if isinstance(value, tuple) else [len(items), *items]))


_TARGETS = text, messages, records, events, xspace, trace_json, shapes, programs, summaries, checkpoints, keras
_TARGETS += (hlo_text,)
TARGETS = {target.__name__: target for target in _TARGETS}


def run(target, count, seed=0):
    """Counts the inputs that were accepted, and that were not. A failure names the seed that repeats it."""
    if target == "core":
        with tempfile.TemporaryDirectory() as folder:
            return core(Random(seed), count, Path(folder))
    outcomes = Counter()
    for number in range(seed, seed + count):
        try:
            outcomes[TARGETS[target](Random(number))] += 1
        except Exception as error:
            error.add_note(f"To repeat it: tests/fuzzing.py {target} 1 {number}")
            raise
    return outcomes


if __name__ == "__main__":
    print(run(sys.argv[1], *map(int, sys.argv[2:])))
