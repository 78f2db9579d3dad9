"""This module takes the program out of a function that JAX has lowered or compiled, without importing JAX."""

from typing import Any

from tfstats_arrow.decode.pool import public_names
from tfstats_arrow.errors import Error
from tfstats_arrow.formats.hlo.liveness import add_trace, scheduled_temporaries


def program_of(staged: Any) -> bytes | None:
    """Return the HloProto of a lowered or compiled function, or None for any other object.

    Only a compiled one has buffers, and so a peak of memory.
    """
    if hasattr(staged, "runtime_executable") and hasattr(staged, "memory_analysis"):
        executable = staged.runtime_executable()
        if executable is None or len(modules := executable.hlo_modules()) != 1:
            raise Error("this back end does not give the compiled program; dump it with --xla_dump_to")
        buffers = getattr(staged.memory_analysis(), "serialized_buffer_assignment_proto", b"")
        proto = _with_module(modules[0])
        proto.buffer_assignment.MergeFromString(buffers)
        if not proto.buffer_assignment.heap_simulator_traces:  # JAX leaves that out of what it hands over
            add_trace(proto, scheduled_temporaries(proto))
        return bytes(proto.SerializeToString())
    if hasattr(staged, "compiler_ir") and hasattr(staged, "compile"):
        return bytes(_with_module(staged.compiler_ir("hlo")).SerializeToString())
    if hasattr(staged, "lower") and callable(staged):
        raise Error("a jitted function has no program until it has arguments: pass f.lower(*arguments).compile()")
    return None


def _with_module(program: Any) -> Any:
    proto = public_names()["HloProto"]()
    proto.hlo_module.MergeFromString(program.as_serialized_hlo_module_proto())
    return proto
