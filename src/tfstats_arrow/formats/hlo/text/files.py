"""This module reads a program's text, together with what the files beside it add."""

import math
from contextlib import suppress
from typing import Any

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.decode.text import as_text
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.hlo import dumps
from tfstats_arrow.formats.hlo.text.buffers import add_buffers
from tfstats_arrow.formats.hlo.text.program import parse_program

_MOST_DEVICES = 2**31 - 1


def to_proto(data: memoryview, file: Place | None = None) -> tuple[bytes, Problem | None]:
    """Return the HloProto of a program's text, and a problem if its buffers had to be left out."""
    proto, problem = parse_program(as_text(data, "replace")), None
    shardings = _shardings(proto)
    if file is not None:
        try:
            assignment, live_ranges = (_text_of(dumps.beside(file, suffix)) for suffix in dumps.BUFFER_FILES)
            if assignment is not None:
                add_buffers(proto, assignment, live_ranges)
        except MalformedError as error:
            proto.ClearField("buffer_assignment")
            name = dumps.beside(file, dumps.BUFFER_FILES[0]).name
            problem = Problem("malformed", f"the buffers in {name} were skipped: {error.cause}")
        # Newer releases drop the arguments' shardings as they optimise.
        if not shardings and proto.hlo_module.device_assignment.computation_count > 1:
            with suppress(MalformedError):  # the shardings then stay unknown
                shardings = _shardings(parse_program(_text_of(dumps.unoptimised(file)) or ""))
    module = proto.hlo_module
    module.spmd_parameters_shardings.extend(parse("OpSharding", each) for each in shardings)
    if module.device_assignment.computation_count == 1:  # text that was printed from a proto lacks their number
        tiles = [math.prod(each.tile_assignment_dimensions) for each in module.spmd_parameters_shardings]
        module.device_assignment.computation_count = min(max([1, *tiles]), _MOST_DEVICES)
    return proto.SerializeToString(), problem


def _text_of(file: Place) -> str | None:
    content = dumps.content_of(file)
    return None if content is None else as_text(content, "replace")


def _shardings(proto: Any) -> list[bytes]:
    """Return the sharding of each argument. The list is empty unless all of them have one."""
    module = proto.hlo_module
    entry = next(each for each in module.computations if each.id == module.entry_computation_id)
    arguments = sorted(
        (each for each in entry.instructions if each.opcode == "parameter"), key=lambda each: each.parameter_number
    )
    return [each.sharding for each in arguments] if all(each.HasField("sharding") for each in arguments) else []
