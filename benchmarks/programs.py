"""XLA's programs to tables, beside a Python loop over the parsed message; and what they add to a query on `nodes`."""

import argparse
import gzip
import re
import statistics
from pathlib import Path

import pyarrow.compute as pc

import tfstats_arrow as tfs
from benchmarks.harness import race, report
from benchmarks.program_loop import Loop

PROFILE = Path(__file__).resolve().parent.parent / "data/xla/transformer/host.xplane.pb.gz"
TEXT = PROFILE.parents[2] / "dumps/loops/module_0000.jit_step.cpu_after_optimizations.txt"
LOOP = "Python loop, after parsing"
_ID_STEP = 1 << 44  # more than any id of the recorded program


def program_stats(space):
    plane = next(plane for plane in space.planes if plane.name == "/host:metadata")
    return {kind.name: kind.stats[0] for kind in plane.event_metadata.values()}


def repeated(recorded: bytes, instructions: int) -> bytes:
    """One program that calls many copies of the recorded one, each with its own ids, names and buffers."""
    whole, calls = tfs.messages.HloProto(), []
    each = sum(len(part.instructions) for part in whole.FromString(recorded).hlo_module.computations)
    for number in range(1, -(-instructions // each) + 1):
        copy, shift = whole.FromString(recorded), number * _ID_STEP
        _renumber(copy, shift, f".{number}")
        whole.hlo_module.computations.extend(copy.hlo_module.computations)
        whole.buffer_assignment.MergeFrom(copy.buffer_assignment)
        called = {"called_computation_ids": [copy.hlo_module.entry_computation_id + shift]}
        calls.append({"id": number, "name": f"call.{number}", "opcode": "call", "shape": {"element_type": 11}} | called)
    whole.hlo_module.stack_frame_index.CopyFrom(copy.hlo_module.stack_frame_index)
    whole.hlo_module.computations.add(id=1, name="whole", instructions=calls, root_id=1)
    whole.hlo_module.name, whole.hlo_module.entry_computation_id = "jit_large", 1
    return whole.SerializeToString()


def _renumber(proto, shift: int, suffix: str) -> None:
    for computation in proto.hlo_module.computations:
        computation.id, computation.root_id = computation.id + shift, computation.root_id + shift
        computation.name += suffix
        for instruction in computation.instructions:
            instruction.id, instruction.name = instruction.id + shift, instruction.name + suffix
            for ids in (
                instruction.operand_ids,
                instruction.control_predecessor_ids,
                instruction.called_computation_ids,
            ):
                ids[:] = [each + shift for each in ids]
    assignment = proto.buffer_assignment
    for buffer in assignment.logical_buffers:
        buffer.id += shift
        buffer.defined_at.instruction_id += shift
    for assigned in (assigned for allocation in assignment.buffer_allocations for assigned in allocation.assigned):
        assigned.logical_buffer_id += shift
    for event in (event for trace in assignment.heap_simulator_traces for event in trace.events):
        event.buffer_id, event.share_with_canonical_id = event.buffer_id + shift, event.share_with_canonical_id + shift


def ours(data: bytes):
    db = tfs.read(data, kind="hlo")
    return db.hlo_instructions, db.hlo_edges, db.hlo_buffers, db.hlo_programs


def check_agreement(data: bytes, parsed) -> None:
    loop, (*tables, programs) = Loop(parsed), ours(data)
    theirs = [*map(len, loop.tables), pc.sum(loop.tables[0]["flops"]).as_py(), loop.costs[1][0], loop.costs[1][2]]
    totals = (pc.sum(tables[0]["flops"]), programs["flops"][0], programs["single_trip_bytes"][0])
    if theirs != (own := [*map(len, tables), *(total.as_py() for total in totals)]):
        raise SystemExit(f"the rows and costs differ: {own} are ours, and {theirs} the loop's")


def compare_queries(space, large: bytes, rounds: int) -> None:
    """The same events, with a large program that they never ran. Its bytes are a stat, so they are still copied."""
    plain = space.SerializeToString()
    kinds = next(plane for plane in space.planes if plane.name == "/host:metadata").event_metadata
    added = kinds[max(kinds) + 1]
    added.CopyFrom(kinds[min(kinds)])
    added.name, added.stats[0].bytes_value = "jit_large(999)", large
    data = space.SerializeToString()

    def count(content: bytes, table: str):
        return lambda: tfs.read(content).sql(f"SELECT count(*) FROM {table}").fetchall()

    seconds = race(
        {
            "nodes": count(data, "nodes"),
            "nodes, without the program": count(plain, "nodes"),
            "hlo_instructions": count(data, "hlo_instructions"),
        },
        rounds,
    )
    report(f"A query on a profile that also holds that program ({len(large) / 1e6:.0f} MB), CPU time", seconds, {})


def time_text(copies: int, rounds: int) -> None:
    """Time the text of a program whose computations come this many times, and ten times as often."""
    head, mark, body = TEXT.read_text().partition("\n\n\n")

    def text(times: int) -> bytes:
        bodies = (re.sub(r"%([\w.-]+)", rf"%c{n}.\1", body) for n in range(times))
        return (head + mark + "".join(bodies).replace("ENTRY ", "", times - 1)).encode()

    small, large = text(copies), text(10 * copies)
    seconds = race({len(data): lambda data=data: tfs.read(data).hlo_instructions for data in (small, large)}, rounds)
    print(
        "XLA's text to tables, CPU time:",
        *(f"{size / 1e6:.1f} MB in {statistics.median(own):.2f} s;" for size, own in seconds.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    instructions, rounds = (4000, 1) if parser.parse_args().tiny else (200_000, 5)
    space = tfs.messages.XSpace.FromString(gzip.decompress(PROFILE.read_bytes()))
    recorded = max((stat.bytes_value for stat in program_stats(space).values()), key=len)
    small, large = repeated(recorded, instructions // 10), repeated(recorded, instructions)
    parsed = tfs.messages.HloProto.FromString(large)
    check_agreement(large, parsed)

    contenders = {"ours, from bytes": lambda: ours(large), LOOP: lambda: Loop(parsed), "a tenth": lambda: ours(small)}
    seconds = race(contenders, rounds)
    growth = statistics.median(seconds["ours, from bytes"]) / statistics.median(seconds.pop("a tenth"))
    rows, fewer = (len(ours(data)[0]) for data in (large, small))
    report(f"A program of {rows:,} instructions to tables, with its costs, CPU time", seconds, {LOOP: 5})
    print(f"  {rows / fewer:.1f}x the instructions take {growth:.1f}x the time")
    compare_queries(space, large, rounds)
    time_text(max(instructions // 2000, 1), rounds)


if __name__ == "__main__":
    main()
