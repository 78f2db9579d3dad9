"""Works out what each event of a profile is: its node, its op and its kind."""

from collections.abc import Callable, Sequence

import numpy as np

from tfstats_arrow.decode.columns import Mask, Vector
from tfstats_arrow.formats.executions.node_kinds import PLUMBING_NAMES, PLUMBING_OPS, NodeKind
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary
from tfstats_arrow.formats.rows.groups import group_ids
from tfstats_arrow.formats.rows.parts import constant, gather, parts
from tfstats_arrow.formats.xspace import names
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.ids import distinct, distinct_words
from tfstats_arrow.formats.xspace.lines import OVERHEAD_LINE, Shows
from tfstats_arrow.formats.xspace.names import Node
from tfstats_arrow.formats.xspace.programs import CONTROL_FLOW, Program, Programs
from tfstats_arrow.formats.xspace.sorts import copies_for_sorts


class Nodes:
    """The columns of `nodes` that say what each event is. Text is held as codes of a vocabulary.

    Several stats can name an event. They are read from the least telling to the most, and each overwrites the last.
    """

    def __init__(self, events: Events, programs: Programs, has_children: Vector) -> None:
        count = len(events)
        self._events, self._programs = events, programs
        self.names, self.ops, self.kernels, self.devices = Vocabulary(), Vocabulary(), Vocabulary(), Vocabulary()
        self.device = events.of_line(self.devices.encode(line.device for line in events.lines))
        self.kind = np.full(count, NodeKind.RUNTIME, np.int8)
        self.name = gather(self.names.encode(events.raw_names.words()), events.raw_name)
        self.op = np.zeros(count, np.int32)

        def zeros(dtype: type, is_used: bool) -> Vector:
            return np.zeros(count, dtype) if is_used else constant(count, 0, dtype)

        on_devices = any(line.shows in (Shows.STREAM, Shows.XLA_OPS) for line in events.lines)
        self.kernel = zeros(np.int32, on_devices)
        self.size = Maybe(zeros(np.int64, on_devices), zeros(bool, on_devices))
        self.in_command_buffer = zeros(bool, on_devices)
        compiled = on_devices or "hlo_op" in events.stats.keys or "hlo_op" in events.type_stats.keys
        self.instruction = zeros(np.int32, compiled)  # XLA's name for it, as a code of `names`
        self.programs = Vocabulary()
        self.program = zeros(np.int32, compiled)  # the label of the program that it was found in
        self.runs_others = zeros(bool, compiled)  # whether it is a loop, a branch or a call of XLA's
        self.names_its_node = zeros(bool, compiled)

        # A call of the GPU's driver is no op, though ROCm's carry the stats of the kernel that they launch.
        self._read_threads((events.shows == Shows.THREAD) & ~events.stats.integers("correlation_id").known)
        if len(rows := np.flatnonzero(events.shows == Shows.STREAM)):
            self._read_streams(rows)
            self._name_kernels(rows)
        # A loop or a call spans the instructions of its body, which are the ones that count.
        if len(rows := np.flatnonzero(events.shows == Shows.XLA_OPS)):
            self._read_instructions(rows)
            self.kind[rows[~has_children[rows]]] = NodeKind.KERNEL

    def name_after(self, rows: Vector, key: str) -> None:
        """Give these rows the name of the node in one of their stats."""
        self._fill_from_stat(rows, key, names.framework_op)

    def _read_threads(self, among: Mask) -> None:
        events = self._events
        raw_names, display_names = events.raw_names.words(), events.display_names.words()
        display_name_of, is_used = np.zeros(len(raw_names), np.int32), np.zeros(len(raw_names), bool)
        for part in parts(len(events)):
            codes = events.raw_name[part].astype(np.int64)
            display_name_of[codes], is_used[codes.compress(among[part])] = events.display_name[part], True
        # No stat has named an event yet, so its raw name alone decides its node.
        parsed = [Node()] * len(raw_names)
        for code in np.flatnonzero(is_used).tolist():
            parsed[code] = names.host_event(raw_names[code], display_names[display_name_of[code]])
        name_of = self.names.encode(node.name or raw for node, raw in zip(parsed, raw_names, strict=True))
        op_of = self.ops.encode(node.op for node in parsed)
        for column, codes in ((self.name, name_of), (self.op, op_of)):
            np.copyto(column, gather(codes, events.raw_name), where=among)
        with_instructions = np.flatnonzero(among & (events.texts("hlo_op") != 0))
        self._name_compiled(self._fill_from_stat(with_instructions, "hlo_op", names.instruction))
        plumbing = self.names.has(self.name, PLUMBING_NAMES) | self.ops.has(self.op, PLUMBING_OPS)
        np.putmask(self.kind, (self.op != 0) & ~plumbing, np.int8(NodeKind.OP))

    def _read_streams(self, rows: Vector) -> None:
        events = self._events
        raw_names, place = distinct_words(events.raw_names, events.raw_name[rows])
        self.kernel[rows] = self.kernels.encode(raw_names)[place]
        by_name = {"memcpy": NodeKind.COPY, "memset": NodeKind.RUNTIME}
        self.kind[rows] = np.array([by_name.get(name[:6].lower(), NodeKind.KERNEL) for name in raw_names])[place]
        # The tracer's own work has many names, but no call launched it.
        beside_overhead = rows[np.array([line.name == OVERHEAD_LINE for line in events.lines])[events.line[rows]]]
        self.kind[beside_overhead[~events.stats.integers("correlation_id", beside_overhead).known]] = NodeKind.RUNTIME
        self.kind[rows[events.texts("kernel_details", rows) != 0]] = NodeKind.KERNEL

        details = events.texts("memcpy_details", rows)
        copies = rows[details != 0]
        texts, place = distinct_words(events.stats.words, details[details != 0])
        sizes = np.array([names.copy_size(text) for text in texts], np.int64)[place]
        self.kind[copies], self.size.values[copies], self.size.known[copies] = NodeKind.COPY, sizes, sizes >= 0

    def _name_kernels(self, rows: Vector) -> None:
        events = self._events
        hlo_op = events.texts("hlo_op", rows)
        buffers = [word for word in events.stats.words.words() if names.is_command_buffer(word)]
        in_buffer = self.in_command_buffer[rows] = events.stats.words.has(hlo_op, buffers)
        # The stats of a kernel in a command buffer name the whole buffer, so only its own name tells what it is.
        unbuffered = rows[~in_buffer]
        compiled = self._fill_from_stat(unbuffered, "hlo_op", names.instruction)
        self._name_compiled(np.concatenate([compiled, self._find_instructions(rows[in_buffer])]))
        communicates = np.array([bool(names.communication(op).op) for op in self.ops.words()])[self.op]

        self.names_its_node[self._fill_from_stat(compiled[~self.names_its_node[compiled]], "name", Node)] = True
        unnamed = unbuffered[~self.names_its_node[unbuffered]]  # the other stats can name the call of the program
        opcode = self.op[communicates]
        for key, parse in (
            ("level 0", names.annotated),
            ("annotation", names.annotated),
            ("tf_op", names.framework_op),
        ):
            self.names_its_node[self._fill_from_stat(unnamed, key, parse)] = True
        self.op[communicates] = opcode

        kernels = self.kernels.words()
        unsure = rows[~communicates[rows] & ((self.instruction[rows] != 0) | (self.op[rows] == 0))]
        self._fill(unsure, self.kernel[unsure], lambda code: names.collective_kernel(kernels[code]))

    def _find_instructions(self, rows: Vector) -> Vector:
        """Name kernels after the instructions that they were compiled from. Return the rows that have one."""
        if not len(rows):
            return rows
        kernels = self.kernels.words()
        group, examples = self._by_program(rows, self.kernel)
        self._place_in_programs(rows, group, examples)
        found = []
        for row, program in examples:
            kernel = kernels[self.kernel[row]]
            found.append(
                names.instruction(self._programs.instruction_of(program, kernel) or names.fusion_of(kernel) or "")
            )
        return self._fill(rows, group, found.__getitem__)

    def _read_instructions(self, rows: Vector) -> None:
        events = self._events
        raw_names = events.raw_names.words()
        self._fill(rows, events.raw_name[rows], lambda code: names.instruction(raw_names[code]))
        instructions, place = distinct_words(self.names, self.name[rows])
        self.kernel[rows] = self.kernels.encode(instructions)[place]
        self._fill_from_stat(rows, "hlo_category", lambda category: Node(op=category))
        self.instruction[rows] = self.name[rows]
        self._place_in_programs(rows, *self._by_program(rows))
        self._name_compiled(rows[events.texts("tf_op", rows) == 0])
        self._fill_from_stat(rows, "tf_op", names.framework_op)
        self._fill(rows, events.raw_name[rows], lambda code: names.communication(names.opcode_in(raw_names[code])))
        self._fill_from_stat(rows, "hlo_category", names.communication)

    def _name_compiled(self, rows: Vector) -> None:
        """Rename XLA instructions after the nodes that they were made from, or else prefix their program's name."""
        if not len(rows):
            return
        self.instruction[rows] = self.name[rows]
        group, examples = self._by_program(rows, self.name)
        instructions = self.names.words()
        wanted = [(program, instructions[self.name[row]]) for row, program in examples]
        own_names = [Node(names.in_module(program.module, name)) for program, name in wanted]
        found = self._programs.describe(wanted)
        sources = [each.source for each in found]
        opcodes = [each.opcode or names.opcode_in(name) for each, (_, name) in zip(found, wanted, strict=True)]
        self._place_in_programs(rows, group, examples)
        self.runs_others[rows] = np.array([opcode in CONTROL_FLOW for opcode in opcodes])[group]
        self._fill(rows, group, own_names.__getitem__)
        self.names_its_node[self._fill(rows, group, sources.__getitem__)] = True
        self._fill(rows, group, lambda code: names.communication(opcodes[code]))
        if "sort" in opcodes:
            described = [
                (program, each._replace(opcode=opcode))
                for (program, _), each, opcode in zip(wanted, found, opcodes, strict=True)
            ]
            self.op[copies_for_sorts(self._events, rows, group, described)] = self.ops.encode(["copy"])[0]

    def _place_in_programs(self, rows: Vector, group: Vector, examples: Sequence[tuple[int, Program]]) -> None:
        self.program[rows] = self.programs.encode(program.label for _, program in examples)[group]

    def _by_program(self, rows: Vector, *keys: Vector) -> tuple[Vector, Sequence[tuple[int, Program]]]:
        """Group rows by their program and `keys`. Return each row's group, and an example row and program for each."""
        program, programs = self._programs.of_events
        combined = group_ids(program[rows], *(key[rows] for key in keys))
        _, first, group = np.unique(combined, return_index=True, return_inverse=True)
        return group, [(row, programs[program[row]]) for row in rows[first].tolist()]

    def _fill_from_stat(self, rows: Vector, key: str, parse: Callable[[str], Node]) -> Vector:
        codes = self._events.texts(key, rows)
        words = self._events.stats.words.words()
        return self._fill(rows[codes != 0], codes[codes != 0], lambda code: parse(words[code]))

    def _fill(self, rows: Vector, codes: Vector, parse: Callable[[int], Node]) -> Vector:
        """Parse each distinct code of `rows` once, and set the name and op that it gives. Return the rows named."""
        occurring, place = distinct(codes)
        parsed = [parse(code) for code in occurring]

        def overwrite(column: Vector, new_codes: Vector) -> Vector:
            chosen = np.flatnonzero((new_codes != 0).take(place))
            changed: Vector = rows.take(chosen)
            column[changed] = new_codes.take(place.take(chosen))
            return changed

        overwrite(self.op, self.ops.encode(node.op for node in parsed))
        return overwrite(self.name, self.names.encode(node.name for node in parsed))
