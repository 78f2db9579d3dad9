"""Turns one HloProto into its rows in every table."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.executions.labels import program_name
from tfstats_arrow.formats.hlo.arguments import argument_columns, argument_rows
from tfstats_arrow.formats.hlo.buffers import Buffers
from tfstats_arrow.formats.hlo.collectives import Collectives, collective_rows
from tfstats_arrow.formats.hlo.configs import trip_counts
from tfstats_arrow.formats.hlo.costs import FAMILIES, Costs
from tfstats_arrow.formats.hlo.meshes import Mesh
from tfstats_arrow.formats.hlo.module import Module
from tfstats_arrow.formats.hlo.shapes import shape_columns
from tfstats_arrow.formats.hlo.source_lines import SourceLines
from tfstats_arrow.formats.hlo.tables import HLO_BUFFERS, HLO_COLLECTIVES, HLO_EDGES, HLO_INSTRUCTIONS, HLO_PROGRAMS
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, same_name, spread, text, to_arrow
from tfstats_arrow.formats.rows.output import Origin, Output, Values
from tfstats_arrow.schema.table import NAME

_NO_NAMES = ("", "XLA_Args")  # TensorFlow gives the second to every argument
_ROLES = ("entry", "fused", "body", "condition", "branch", "called", "applied")


def flatten_program(proto: Rows, origin: Origin, out: Output, meshes_beside: Callable[[], set[Mesh]] = set) -> None:
    """Add the rows of the one program in `proto`. If this raises MalformedError, nothing has been added."""
    with np.errstate(all="ignore"):  # costs are floats, in which a size that is unknown or absurd is carried along
        module = Module(proto)
        trips = trip_counts(module)
        costs = Costs(module, trips)
    exchanges = collective_rows(module)
    outer = module.outermost("fusion", "async-start")[exchanges] if len(exchanges) else exchanges
    collectives = Collectives(module, exchanges, outer, meshes_beside).records() if len(exchanges) else []
    lines = SourceLines(module, costs)
    name = proto.text("hlo_module.name")[0].as_py()
    label = origin.tag or name
    try:
        buffers = Buffers(module) or None
    except MalformedError as error:
        buffers = None
        out.report(origin, Problem("malformed", f"the buffers of the XLA program {label} were skipped: {error.cause}"))

    program_id, ids = out.new_id("program_id"), out.new_ids("instruction_id", len(module))
    out.add(
        HLO_PROGRAMS,
        program_id=[program_id],
        source_id=[origin.source_id],
        run=[origin.run],
        name=[program_name(name) or None],
        label=[label or None],
        **_parameter_columns(module),
        num_instructions=[len(module)],
        flops=_as_integers(costs.flops.total),
        accessed_bytes=_as_integers(costs.bytes.total),
        single_trip_flops=_as_integers(costs.flops.single_trip),
        single_trip_bytes=_as_integers(costs.bytes.single_trip),
        single_trip_transcendentals=_as_integers(costs.transcendentals.single_trip),
        peak_bytes=[buffers.peak if buffers else None],
        reserved_bytes=[buffers.reserved if buffers else None],
    )
    out.add(
        HLO_INSTRUCTIONS,
        instruction_id=ids,
        **_shared_columns(program_id, origin, len(module)),
        **_description_columns(module),
        **_nesting_columns(module, ids),
        **lines.columns(),
        **lines.innermost_columns(),
        family=spread(FAMILIES, costs.family, NAME),
        trip_count=_as_integers(trips),
        executions=_as_integers(costs.executions),
        flops=_as_integers(costs.flops.each),
        transcendentals=_as_integers(costs.transcendentals.each),
        accessed_bytes=_as_integers(costs.bytes.each),
        **argument_columns(module),
        padding_bytes=_as_integers(module.measure(lambda shape: shape.padding)),
        product_flops=_as_integers(costs.product_flops),
        recomputed_flops=_as_integers(costs.recomputed_flops),
        operand_bits=_as_integers(costs.operand_bits),
    )
    if collectives:
        out.add_records(
            HLO_COLLECTIVES,
            collectives,
            instruction_id=ids[exchanges],
            **_shared_columns(program_id, origin, len(exchanges)),
            executions=_as_integers(costs.executions[exchanges]),
            **lines.columns(outer),
        )
    for links, is_control in ((module.operands, False), (module.controls, True)):
        count = len(links.owner)
        out.add(
            HLO_EDGES,
            program_id=np.full(count, program_id),
            src_id=links.target + ids[0],
            dst_id=links.owner + ids[0],
            slot=Maybe(links.entries.position(), np.full(count, not is_control)),
            is_control=np.full(count, is_control),
        )
    if buffers:
        out.add(
            HLO_BUFFERS,
            buffer_id=out.new_ids("buffer_id", len(buffers)),
            **_shared_columns(program_id, origin, len(buffers)),
            instruction_id=Maybe(buffers.instruction + ids[0], buffers.instruction >= 0),
            **buffers.columns(),
        )
    if buffers and buffers.untraced_bytes:
        pool = {"role": "temporary", "memory_space": 0, "allocated_position": 0, "is_live_at_peak": True}
        pool |= {"size_bytes": buffers.untraced_bytes, "held_bytes": buffers.untraced_bytes}
        out.add_records(
            HLO_BUFFERS, [pool], buffer_id=[out.new_id("buffer_id")], **_shared_columns(program_id, origin, 1)
        )


def _as_integers(values: Vector | float) -> Maybe:
    """Return counts as a column of integers, with NULL where they are unknown or too large."""
    floats = np.atleast_1d(values)
    known = (floats >= 0) & (floats < 2**63)
    return Maybe(np.where(known, floats, 0).astype(np.int64), known)


def _shared_columns(program_id: int, origin: Origin, count: int) -> dict[str, Values]:
    return {"program_id": np.full(count, program_id), "run": same_name(origin.run, count)}


def _parameter_columns(module: Module) -> dict[str, Values]:
    rows = argument_rows(module)
    given, own = (module.rows.text(field).take(to_arrow(rows)).to_pylist() for field in ("metadata.op_name", "name"))
    return {
        "parameter_shapes": [[str(module.shape_at(row)) for row in rows.tolist()]],
        "parameter_names": [[xla if user in _NO_NAMES else user for user, xla in zip(given, own, strict=True)]],
    }


def _description_columns(module: Module) -> dict[str, Values]:
    rows, details = module.rows, Vocabulary()
    fusion, target = (details.encode(module.words(name))[rows[name]] for name in ("fusion_kind", "custom_call_target"))
    return {
        "name": rows.text("name").cast(pa.string()),
        "opcode": text(rows, "opcode"),
        "detail": details.column(np.where(fusion != 0, fusion, target)),
        **shape_columns([*module.shapes], module.shape),
        "result_bytes": _as_integers(module.whole_size),
        "parameter_number": Maybe(rows["parameter_number"], module.has_opcode("parameter")),
        "op_name": text(rows, "metadata.op_name"),
        "op_type": text(rows, "metadata.op_type"),
    }


def _nesting_columns(module: Module, ids: Vector) -> dict[str, Values]:
    caller, is_root = module.caller, np.zeros(len(module), bool)
    is_root[module.root] = True
    is_fused, is_looped = ((caller >= 0) & module.has_opcode(opcode)[caller] for opcode in ("fusion", "while"))
    is_first = np.zeros(len(caller), bool)
    is_first[module.callees.target[module.callees.entries.position() == 0]] = True
    tests = [
        np.arange(len(caller)) == module.entry,
        is_fused,
        is_looped & is_first,
        is_looped,
        (caller >= 0) & module.has_opcode("conditional")[caller],
        (caller >= 0) & module.has_opcode("call", "async-start", "async-update", "async-done")[caller],
    ]
    role = np.select(tests, list(range(len(tests))), len(tests))
    computation = module.computation
    caller_id = (caller + ids[0]).take(computation)
    return {
        "computation": text(module.computations, "name").take(to_arrow(computation)),
        "caller_id": Maybe(caller_id, (caller >= 0).take(computation)),
        "fusion_id": Maybe(caller_id, is_fused.take(computation)),
        "role": spread(_ROLES, role.take(computation), NAME),
        "is_root": is_root,
    }
