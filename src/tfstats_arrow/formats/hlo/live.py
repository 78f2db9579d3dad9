"""This module takes the program out of a function that JAX has lowered or compiled, without importing JAX."""

from typing import Any

from tfstats_arrow.decode.wire import enclosed
from tfstats_arrow.errors import Error

_MODULE, _BUFFERS = 1, 3  # the fields of an HloProto


def program_of(staged: Any) -> bytes | None:
    """Return the HloProto of a lowered or compiled function, or None for any other object.

    Only a compiled one has buffers, and so a peak of memory.
    """
    if hasattr(staged, "runtime_executable") and hasattr(staged, "memory_analysis"):
        executable = staged.runtime_executable()
        if executable is None or len(modules := executable.hlo_modules()) != 1:
            raise Error("this back end does not give the compiled program; dump it with --xla_dump_to")
        buffers = getattr(staged.memory_analysis(), "serialized_buffer_assignment_proto", b"")
        return bytes(enclosed(_MODULE, modules[0].as_serialized_hlo_module_proto())) + bytes(
            enclosed(_BUFFERS, memoryview(buffers))
        )
    if hasattr(staged, "compiler_ir") and hasattr(staged, "compile"):
        return bytes(enclosed(_MODULE, staged.compiler_ir("hlo").as_serialized_hlo_module_proto()))
    if hasattr(staged, "lower") and callable(staged):
        raise Error("a jitted function has no program until it has arguments: pass f.lower(*arguments).compile()")
    return None
