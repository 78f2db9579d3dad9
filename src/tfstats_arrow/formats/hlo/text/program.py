"""This module parses the text of a program: its header, its tables of source lines, and its computations."""

import re
from typing import Any

from tfstats_arrow.decode.pool import public_names
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.hlo.text.attributes import FILLERS
from tfstats_arrow.formats.hlo.text.syntax import BRACKETED, STRING, VALUE, WORD, items, shape, text_of

_GAP = r"(?:\s++|//[^\n]*+|/\*[^*]*+\*/)*+"
_NAME = r"%?([\w.\-]++)"
_ATTRIBUTES = rf"((?:\s*+,\s*+[\w\-]++={VALUE})*+)"
_SKIP = re.compile(_GAP)
_OPENING = re.compile(rf"{_GAP}HloModule\s++([^\s,]++)")
_HEADER_REST = re.compile(_ATTRIBUTES)
_TABLE = re.compile(rf"{_GAP}(FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+\n")
_TABLE_ROW = re.compile(rf"\s*+\d++ ({STRING}|\{{[^}}]*+\}})")
_COMPUTATION = re.compile(rf"{_GAP}(ENTRY\s++)?{_NAME}\s*+(?:(?=\(){BRACKETED}\s*+->\s*+{WORD}\s*+)?\{{")
_INSTRUCTION = re.compile(rf"{_GAP}(ROOT\s++)?{_NAME}\s*+=\s*+({WORD})\s++([\w\-]++)((?=\(){BRACKETED}){_ATTRIBUTES}")
_CLOSING = re.compile(rf"{_GAP}\}}{_ATTRIBUTES}")
_ATTRIBUTE = re.compile(rf",\s*+([\w\-]++)=({VALUE})")
_FIELD = re.compile(r"\b(\w++)=(\d+)")
# The attributes that name computations, in the order in which an HloProto lists those.
_CALLEES = (
    *("calls", "to_apply", "body", "condition", "select", "scatter"),
    *("true_computation", "false_computation", "branch_computations", "called_computations"),
)
# Any other opcode that ends in one of these phases stands for an `async-` instruction around a computation.
_PHASES = ("-start", "-update", "-done")
_HAVE_PHASES = ("all-gather", "all-reduce", "collective-permute", "copy", "send", "recv", "async")


def parse_program(text: str) -> Any:
    """Return the HloProto of a program's text, without buffers. Raise MalformedError, with the line, if it is bad."""
    parser = _Parser(text)
    try:
        return parser.program()
    except (
        ValueError,
        IndexError,
        KeyError,
        TypeError,
    ) as error:  # protobuf raises the first for a number out of range
        at = _SKIP.match(text, parser.at).end()  # type: ignore[union-attr]
        shown = text[at : at + 80].partition("\n")[0]
        cause = error if isinstance(error, ValueError) else "an attribute is incomplete"
        where = f"at {shown!r}" if shown else "at the end of the file, which may be cut off"
        raise MalformedError(f"line {text.count(chr(10), 0, at) + 1}: {str(cause)[:200]}, {where}") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0  # where the piece that is being parsed begins
        self.proto = public_names()["HloProto"]()
        self.module = self.proto.hlo_module
        self._computations: dict[str, int] = {}
        self._instructions: dict[str, Any] = {}  # those of the open computation
        self._open: Any = None
        self._ids = 0

    def program(self) -> Any:
        self._header()
        self._source_tables()
        has_entry = False
        while not self._computations or not _SKIP.fullmatch(self.text, self.at):
            opening = self._expect(_COMPUTATION, "a computation")
            self.at = opening.end()
            self._computation(opening[2])
            if opening[1] or not has_entry:  # without a mark, the last one is the entry
                self.module.entry_computation_id, has_entry = self._computations[opening[2]], bool(opening[1])
        if not has_entry and self._names_entry:
            raise ValueError("the ENTRY computation is missing")
        return self.proto

    def _expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if not (found := pattern.match(self.text, self.at)):
            raise ValueError(f"expected {what}")
        return found

    def _header(self) -> None:
        opening = self._expect(_OPENING, "HloModule and a name")
        self.module.name, self.at = opening[1], opening.end()
        rest = self._expect(_HEADER_REST, "attributes")
        attributes = dict(_ATTRIBUTE.findall(rest[1]))
        self._names_entry = "entry_computation_layout" in attributes  # XLA printed it, and so marked its entry too
        self.module.device_assignment.computation_count = int(attributes.get("num_partitions", 1))
        self.module.device_assignment.replica_count = int(attributes.get("replica_count", 1))
        for field in ("input_output_alias", "buffer_donor"):
            for number in re.findall(r"\((\d+),", attributes.get(field, "")):
                getattr(self.module, field).entries.add(parameter_number=int(number))
        self.at = rest.end()

    def _source_tables(self) -> None:
        index = self.module.stack_frame_index
        while table := _TABLE.match(self.text, self.at):
            self.at = table.end()
            rows = getattr(index, re.sub("(?<=.)(?=[A-Z])", "_", table[1]).lower())
            while row := _TABLE_ROW.match(self.text, self.at):
                if table[1].endswith("Names"):
                    rows.append(text_of(row[1]))
                else:
                    known = (index.FileLocation if table[1] == "FileLocations" else index.StackFrame).DESCRIPTOR
                    rows.add(**{key: int(n) for key, n in _FIELD.findall(row[1]) if key in known.fields_by_name})
                self.at = row.end()
        # XLA prints each parent's id one too high. The first frame has no parent, so it shows by how much.
        excess = index.stack_frames[0].parent_frame_id if index.stack_frames else 0
        for frame in index.stack_frames:
            frame.parent_frame_id -= excess

    def _new_id(self) -> int:
        self._ids += 1
        return self._ids

    def _computation(self, name: str) -> None:
        self._open, self._instructions = self.module.computations.add(name=name, id=self._new_id()), {}
        computation, last, root = self._open, None, None
        while written := _INSTRUCTION.match(self.text, self.at):
            last = self._instruction(*written.groups()[1:])
            root, self.at = last if written[1] else root, written.end()
        closing = self._expect(_CLOSING, "an instruction, or the } that ends the computation")
        if last is None or name in self._computations:
            raise ValueError(f"the computation {name} is {'empty' if last is None else 'defined twice'}")
        computation.root_id, self._computations[name], self.at = (root or last).id, computation.id, closing.end()

    def _instruction(self, name: str, result: str, opcode: str, bracketed: str, rest: str) -> Any:
        if name in self._instructions:
            raise ValueError(f"{name} is defined twice")
        has_operands = opcode not in ("parameter", "constant")
        operands = [self._operand(each) for each in items(bracketed[1:-1])] if has_operands else []
        instruction = self._add(name, opcode, shape(result), operands)
        attributes = {key: value.rstrip() for key, value in _ATTRIBUTE.findall(rest)}
        if "device_ids" in attributes:  # the comma before it is inside a mesh
            attributes["replica_groups"] += f", device_ids={attributes['device_ids']}"
        if opcode == "parameter":
            instruction.parameter_number = int(bracketed[1:-1])
        if waits_for := attributes.get("control-predecessors"):
            instruction.control_predecessor_ids.extend(self._operand(each).id for each in items(waits_for[1:-1]))
        inner, _, phase = opcode.rpartition("-")
        if opcode.endswith(_PHASES) and inner not in _HAVE_PHASES:
            instruction.opcode = f"async-{phase}"
            own = {key: attributes.pop(key) for key in ("metadata", "backend_config") if key in attributes}
            if phase == "start":
                instruction.called_computation_ids.append(self._wrapped(instruction, inner, attributes | own))
            attributes = own
        self._fill(instruction, attributes)
        return instruction

    def _add(self, name: str, opcode: str, result: Any, operands: list[Any]) -> Any:
        ids = [operand.id for operand in operands]
        added = self._open.instructions.add(name=name, opcode=opcode, shape=result, id=self._new_id(), operand_ids=ids)
        self._instructions[name] = added
        return added

    def _fill(self, instruction: Any, attributes: dict[str, str]) -> None:
        for key in attributes.keys() & FILLERS.keys():
            FILLERS[key](instruction, attributes[key])
        for key in () if attributes.keys().isdisjoint(_CALLEES) else _CALLEES:
            for callee in items(attributes.get(key, "").strip("{}")):
                if (found := self._computations.get(callee.removeprefix("%"))) is None:
                    raise ValueError(f"no computation {callee} is defined above")
                instruction.called_computation_ids.append(found)

    def _operand(self, written: str) -> Any:
        """Return the instruction that an operand names. Older text has its shape first."""
        name = written.rpartition(" ")[2].removeprefix("%")
        if known := self._instructions.get(name):
            return known
        # Newer dumps leave out `get-tuple-element`, and write `tuple#1` for each of its uses.
        whole, *places = name.split("#")
        if not (found := self._instructions.get(whole)):
            raise ValueError(f"no instruction {whole} is defined above")
        for place in map(int, places):
            if not 0 <= place < len(found.shape.tuple_shapes):
                raise ValueError(f"{found.name} has no member {place}")
            member = f"{found.name}#{place}"
            found = self._instructions.get(member) or self._add(
                member, "get-tuple-element", found.shape.tuple_shapes[place], [found]
            )
            found.tuple_index = place
        return found

    def _wrapped(self, start: Any, opcode: str, attributes: dict[str, str]) -> int:
        """Add the computation that an asynchronous instruction's short form stands for, and return its id."""
        outer = self._open, self._instructions
        self._open = wrapped = self.module.computations.add(name=f"{start.name}.wrapped", id=self._new_id())
        self._instructions = {}
        operands, result, *_ = start.shape.tuple_shapes
        parameters = [
            self._add(f"{start.name}.{n}", "parameter", each, []) for n, each in enumerate(operands.tuple_shapes)
        ]
        for number, parameter in enumerate(parameters):
            parameter.parameter_number = number
        root = self._add(f"{start.name}.{opcode}", opcode, result, parameters)
        self._fill(root, attributes)
        wrapped.root_id, (self._open, self._instructions) = root.id, outer
        return int(wrapped.id)
