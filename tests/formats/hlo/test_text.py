"""XLA's text, and compiled functions, give the rows that the same program's proto does."""

import gzip
import lzma
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from hlos import JAXLIB_PYTHON
from support import DATA, SHARED, needs_shared, rows, value, write

import tfstats_arrow as tfs
from tfstats_arrow.decode.wire import enclosed

pytestmark = pytest.mark.slow
needs_jax = pytest.mark.skipif(not JAXLIB_PYTHON, reason="needs JAX, or JAXLIB_PYTHON set to an interpreter with it")
LOOPS = DATA / "dumps/loops"
STEM = "module_0000.jit_step.cpu_after_optimizations"
# Text lacks the names of `get-tuple-element`, and of what an asynchronous op runs.
NAMED = """(
    SELECT * REPLACE (if(is_unnamed, '', name) AS name, if(is_unnamed, '', computation) AS computation)
    FROM (SELECT *, opcode = 'get-tuple-element' OR coalesce(caller_id IN (
              SELECT instruction_id FROM hlo_instructions WHERE opcode = 'async-start'), false) AS is_unnamed
          FROM hlo_instructions))"""
STRUCTURE = [
    "SELECT * EXCLUDE (program_id, source_id, run, num_instructions, peak_bytes, reserved_bytes) FROM hlo_programs",
    f"""SELECT * EXCLUDE (instruction_id, program_id, run, caller_id, fusion_id) FROM {NAMED}
        WHERE opcode <> 'get-tuple-element'""",
    f"""SELECT a.name, b.name, slot, is_control FROM hlo_edges JOIN {NAMED} a ON a.instruction_id = src_id
        JOIN {NAMED} b ON b.instruction_id = dst_id WHERE b.opcode <> 'get-tuple-element'""",
    "SELECT * EXCLUDE (instruction_id, program_id, run) FROM hlo_collectives",
]
MEMORY = [
    "SELECT peak_bytes, reserved_bytes FROM hlo_programs",
    """SELECT name, b.* EXCLUDE (buffer_id, program_id, run, instruction_id, allocated_position, freed_position)
       FROM hlo_buffers b JOIN hlo_instructions USING (instruction_id)""",
]


def assert_alike(one, other, queries):
    dbs = [tfs.read(each, strict=True) for each in (one, other)]
    for query in queries:
        ours, theirs = (Counter(map(str, rows(db, query))) for db in dbs)
        assert (ours - theirs, theirs - ours) == ({}, {})


def compiled(module, buffers):
    """Return what stands in for a function that JAX compiled."""
    program = SimpleNamespace(as_serialized_hlo_module_proto=lambda: module)
    return SimpleNamespace(
        runtime_executable=lambda: SimpleNamespace(hlo_modules=lambda: [program]),
        memory_analysis=lambda: SimpleNamespace(serialized_buffer_assignment_proto=buffers),
    )


def peak_of(source):
    return value(tfs.read(source, strict=True), "SELECT peak_bytes FROM hlo_programs")


def test_the_text_of_a_dump_gives_the_rows_of_its_proto_and_the_figures_of_xprof_and_jax():
    assert_alike(LOOPS / f"{STEM}.txt", LOOPS / f"{STEM}.hlo.pb", STRUCTURE + MEMORY)
    query = "SELECT num_instructions, single_trip_flops, peak_bytes FROM hlo_programs"
    assert rows(tfs.read(LOOPS / f"{STEM}.txt"), query) == [(146, 555_722, 180_497)]


@needs_shared
def test_every_recorded_pair_of_text_and_proto():
    protos = sorted((SHARED / "cases/jax").glob("*/*/*.hlo.pb"))
    assert len(protos) > 20
    for proto in protos:
        text = str(proto).replace("dump_proto", "dump_text").replace(".hlo.pb", ".txt")
        assert_alike(text, proto, STRUCTURE + MEMORY)


@needs_shared
@needs_jax
def test_a_real_program_for_four_gpus(tmp_path):
    (packed,) = (SHARED / "corpus/accelerators/h100_fsdp").iterdir()
    proto = lzma.decompress(packed.read_bytes())
    module = tfs.messages.HloProto.FromString(proto).hlo_module.SerializeToString()
    script = "import sys; from jaxlib._hlo import HloModule as M\n"
    script += "print(M.from_serialized_hlo_module_proto(sys.stdin.buffer.read()).to_string())"
    text = subprocess.run([JAXLIB_PYTHON, "-c", script], input=module, capture_output=True, check=True).stdout
    assert_alike(text, proto, [*STRUCTURE, "SELECT num_instructions FROM hlo_programs"])


@needs_jax
def test_generated_programs_against_xlas_protos_and_jaxlibs_parser(tmp_path):
    subprocess.run([JAXLIB_PYTHON, Path(__file__).with_name("generated_programs.py"), tmp_path, "0", "12"], check=True)
    protos = sorted((tmp_path / "dump").glob("*after_optimizations.hlo.pb"))
    assert len(protos) == 12
    for proto in protos:
        own, text = tmp_path / proto.name.split(".")[1], str(proto).replace(".hlo.pb", ".txt")
        assert_alike(text, proto, STRUCTURE)
        parsed = bytes(enclosed(1, memoryview((own / "parsed").read_bytes())))
        without_lines = STRUCTURE[1].replace(
            "fusion_id)",
            "fusion_id, num_copies, source_file, source_line, source_function, innermost_file, innermost_line)",
        )
        assert_alike(own / "text", parsed, [STRUCTURE[0], without_lines, STRUCTURE[2]])
        function = compiled((own / "module").read_bytes(), (own / "buffers").read_bytes())
        assert peak_of(text) == peak_of(proto) <= peak_of(function) <= 1.05 * peak_of(proto)


def test_a_compiled_function_has_its_peak_though_jax_hands_over_no_heap_trace():
    proto = tfs.messages.HloProto.FromString((LOOPS / f"{STEM}.hlo.pb").read_bytes())
    proto.buffer_assignment.ClearField("heap_simulator_traces")
    assert (
        peak_of(compiled(proto.hlo_module.SerializeToString(), proto.buffer_assignment.SerializeToString())) == 180_497
    )


def test_a_function_that_is_only_jitted_says_what_to_pass():
    def jitted():
        pass

    jitted.lower = print
    with pytest.raises(tfs.Error, match=r"f\.lower\(\*arguments\)\.compile\(\)"):
        tfs.read(jitted)


@pytest.mark.parametrize(
    ("removed", "read"),
    [
        ([], f"{STEM}.hlo.pb"),
        ([".hlo.pb"], f"{STEM}.txt"),
        ([".hlo.pb", ".txt"], "module_0000.jit_step.0012.simplify.after_cse.before_dce.txt"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_program_counts_once_in_its_most_finished_form(tmp_path, removed, read, pattern):
    dump = shutil.copytree(LOOPS, tmp_path / "dump", copy_function=shutil.copy)
    for name in ("0003.expand.after_start.before_cse", "0012.simplify.after_cse.before_dce"):
        shutil.copy(dump / f"{STEM}.txt", dump / f"module_0000.jit_step.{name}.txt")
    write(dump / "module_0000.jit_step/module.mlir", b"module @jit_step {\n}\n")
    for suffix in removed:
        (dump / f"{STEM}{suffix}").unlink()
    db = tfs.read(sorted(dump.glob(pattern)) if pattern else dump)
    assert rows(db, "SELECT parse_filename(path) FROM hlo_programs JOIN sources USING (source_id)") == [(read,)]
    assert len(db.problems) == 0


def test_a_dump_that_gains_its_buffers_is_exported_again(tmp_path):
    text = shutil.copy(LOOPS / f"{STEM}.txt", write(tmp_path / "dump/other", b"").parent)
    tfs.export(tmp_path / "dump", tmp_path / "out")
    for file in LOOPS.glob(f"{STEM}-*"):
        shutil.copy(file, Path(text).parent)
    assert value(tfs.export(tmp_path / "dump", tmp_path / "out"), "SELECT max(peak_bytes) FROM hlo_programs") == 180_497


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
    ],
    ids=["windows", "utf-16", "bom"],
)
def test_a_dump_as_people_save_it(tmp_path, saved):
    for file in LOOPS.glob("*.txt"):
        write(tmp_path / f"{file.name}.gz", gzip.compress(saved(file.read_text(encoding="utf-8"))))
    assert_alike(tmp_path, LOOPS, STRUCTURE + MEMORY)


OLDER = """
HloModule m

add { a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(f32[] %a, f32[] %b) }

ENTRY %main (x: bf16[3,130]) -> (f32[3], token[]) {
  %x = bf16[3,130]{1,0:T(8,128)(2,1)} parameter(0), sharding={devices=[1,1]0}
  %wide = f32[3,130]{0,1:T(8,128)S(1)} convert(bf16[3,130]{1,0:T(8,128)(2,1)} %x)  // a comment
  %zero = f32[]{:T(128)} constant(-inf)
  %sum = f32[3]{0} reduce(%wide, /*index=1*/%zero), dimensions={1}, to_apply=add,
    metadata={op_name="it\\'s \\303\\251, {a}" source_file="m.py" source_line=7}
  %done = token[] after-all(), control-predecessors={%sum}
  ROOT %both = (f32[3]{0}, /*index=1*/token[]) tuple(%sum, %done)
}"""


def test_older_and_hand_written_text_for_a_tpu():
    db = tfs.read(OLDER.encode())
    query = "SELECT name, flops, padding_bytes, op_name, source_line FROM hlo_instructions WHERE role = 'entry'"
    assert rows(db, query)[:4] == [
        ("x", 0, 2 * (8 * 256 - 3 * 130), None, None),
        ("wide", 390, 4 * (128 * 136 - 3 * 130), None, None),
        ("zero", 0, 4 * 127, None, None),
        ("sum", 387, 0, "it's é, {a}", 7),
    ]
    assert value(db, "SELECT count(*) FROM hlo_edges WHERE is_control") == 1


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("%wide, /*", "%wise, /*", "line 12: no instruction wise is defined above"),
        ("to_apply=add", "to_apply=sub", "line 12: no computation sub"),
        ("f32[]{:T", "f32[x]{:T", "line 11: invalid literal"),
        ("%zero =", "%wide =", "line 11: wide is defined twice"),
        ("after-all()", "after-all(", "line 14: "),
        ("%done)\n}", "%done)\n", "line 16: .* which may be cut off"),
        ("parameter(1)", f"parameter({2**70})", "line 5: Value out of range"),
        ("tuple(%sum,", "tuple(%sum#0,", "line 15: sum has no member 0"),
    ],
)
def test_bad_text_is_refused_with_its_line(tmp_path, old, new, said):
    with pytest.raises(tfs.Error, match=f"program.txt.*{said}"):
        tfs.read(write(tmp_path / "program.txt", OLDER.replace(old, new).encode()))


def test_a_dump_that_is_cut_between_two_computations_is_not_taken_for_a_smaller_program():
    text = (LOOPS / f"{STEM}.txt").read_text()
    with pytest.raises(tfs.Error, match="the ENTRY computation is missing"):
        tfs.read(text.partition("ENTRY")[0].encode())


@pytest.mark.parametrize("suffix", ["-buffer-assignment.txt", "-live-range.txt"])
def test_a_file_of_buffers_that_is_cut_gives_no_peak_and_costs_nothing_else(tmp_path, suffix):
    for file in LOOPS.glob(f"{STEM}*.txt"):
        lines = file.read_bytes().splitlines(keepends=True)
        write(tmp_path / file.name, *lines[: len(lines) * 3 // 5 if file.name.endswith(suffix) else None])
    with pytest.warns(tfs.InputWarning, match="buffers"):
        db = tfs.read(tmp_path)
    assert rows(db, "SELECT num_instructions, peak_bytes FROM hlo_programs") == [(146, None)]


def test_a_proto_that_an_earlier_dump_left_gives_way_to_newer_text(tmp_path):
    dump = shutil.copytree(LOOPS, tmp_path / "dump", copy_function=shutil.copy)
    os.utime(dump / f"{STEM}.hlo.pb", (0, 0))
    assert rows(tfs.read(dump), "SELECT format FROM sources") == [("hlo_text",)]
