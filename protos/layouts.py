"""Write the plans of the commonest messages as C++ types, for which the compiler makes a loop of their own."""

from collections.abc import Iterator
from pathlib import Path

from tfstats_arrow.decode.plan import Plan, fields_of, plan_for
from tfstats_arrow.decode.pool import descriptor_of

SHIPPED = Path(__file__).resolve().parent.parent / "src/tfstats_arrow/decode/core/layouts.hpp"
MESSAGES = ("StepStats", "XLine")


def _lines(plan: Plan, index: int, indent: str, ending: str) -> Iterator[str]:
    slot = plan[index]
    kind = slot.type.name.capitalize().replace("Uint", "UInt")
    head = f"{indent}Expected<{index}, {slot.number}, Type::{kind}, {str(slot.repeated).lower()}, {slot.oneof}"
    comment = f"  // {slot.path.rpartition('.')[2]}" if index else ""
    fields = [at for at, _ in sorted(fields_of(plan, index), key=lambda field: field[1].number)]
    yield f"{head}{',' if fields else '>' + ending}{comment}"
    for at in fields:
        yield from _lines(plan, at, indent + "  ", ">" + ending if at == fields[-1] else ",")


def header() -> str:
    lines = ["// Written by protos/layouts.py.", "#pragma once", "", '#include "expected.hpp"', ""]
    lines += ["namespace tfstats {", ""]
    for name in MESSAGES:
        lines += [f"using {name} =", *_lines(plan_for(descriptor_of(name)), 0, "  ", ";"), ""]
    return "\n".join([*lines, f"using Layouts = std::tuple<{', '.join(MESSAGES)}>;", "", "}  // namespace tfstats", ""])


if __name__ == "__main__":
    SHIPPED.write_text(header())
