"""Builders for small XLA programs, and for the profiles that hold them. Arrays are float32."""

import importlib.util
import json
import os
import sys

from xspaces import ev, plane

import tfstats_arrow as tfs

# An interpreter that has JAX, for the tests that hold us against it.
JAXLIB_PYTHON = os.environ.get("JAXLIB_PYTHON") or (importlib.util.find_spec("jax") and sys.executable)
_F32, _TUPLE = 11, 13


def shape(dims):
    """A list of shapes is a tuple."""
    if isinstance(dims, list):
        return {"element_type": _TUPLE, "tuple_shapes": [shape(member) for member in dims]}
    return {"element_type": _F32, "dimensions": dims}


def hlo(name, opcode, dims=(), inputs="", *, after="", calls="", config=None, **fields):
    """`inputs` and `after` name instructions, and `calls` computations."""
    if config is not None:
        fields["backend_config"] = json.dumps(config).encode()
    return {"name": name, "opcode": opcode, "shape": shape(dims), **fields}, inputs, after, calls


def loop(name, inputs, body, condition, trips=None):
    config = trips and {"known_trip_count": {"n": str(trips)}}
    return hlo(name, "while", (), inputs, calls=f"{body} {condition}", config=config)


def program(name="jit_f", /, **computations):
    """The last computation is the entry, and the last instruction of each its root. Ids count from 1."""
    names = [fields["name"] for instructions in computations.values() for fields, *_ in instructions]
    ids = {name: number for number, name in enumerate([*names, *computations], 1)}
    proto = tfs.messages.HloProto(hlo_module={"name": name, "entry_computation_id": len(ids)})
    for title, instructions in computations.items():
        built = proto.hlo_module.computations.add(name=title, id=ids[title], root_id=ids[instructions[-1][0]["name"]])
        for fields, *links in instructions:
            operands, before, called = ([ids[each] for each in link.split()] for link in links)
            built.instructions.add(
                id=ids[fields["name"]],
                operand_ids=operands,
                control_predecessor_ids=before,
                called_computation_ids=called,
                **fields,
            )
    return proto


def with_buffers(proto, arguments, temporaries, trace):
    """Sizes are by the name of an instruction. `trace` is such as `+a +b -a c=b`: allocate, free, share."""
    ids = {each.name: each.id for part in proto.hlo_module.computations for each in part.instructions}
    assignment = proto.buffer_assignment
    for name, size in (arguments | temporaries).items():
        assignment.logical_buffers.add(id=ids[name], size=size, defined_at={"instruction_id": ids[name]})
    for name, size in arguments.items():
        assigned = [{"logical_buffer_id": ids[name]}]
        assignment.buffer_allocations.add(size=size, is_entry_computation_parameter=True, assigned=assigned)
    assigned = [{"logical_buffer_id": ids[name]} for name in temporaries]
    assignment.buffer_allocations.add(size=sum(temporaries.values()), assigned=assigned)
    events = assignment.heap_simulator_traces.add().events
    for change in trace.split():
        name, _, shared = change.lstrip("+-").partition("=")
        kind = {"+": "ALLOC", "-": "FREE"}.get(change[0], "SHARE_WITH")
        events.add(kind=kind, buffer_id=ids[name], share_with_canonical_id=ids.get(shared))
    return proto


def holding(*protos, first_id=1):
    """The plane in which a profile lists its programs. One that is damaged is a name and bytes."""
    pairs = [each if isinstance(each, tuple) else (each.hlo_module.name, each.SerializeToString()) for each in protos]
    listed = {f"{name}({number})": {"Hlo Proto": data} for number, (name, data) in enumerate(pairs, first_id)}
    return plane("/host:metadata", {}, listed)


def ran(name, start_us, dur_us, module="jit_f", program_id=1, **stats):
    return ev(name, start_us, dur_us, hlo_op=name, hlo_module=module, program_id=program_id, **stats)
