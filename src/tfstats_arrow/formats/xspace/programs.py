"""Looks up the XLA programs in a profile: which one an event ran, and what node its instruction was made from."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tfstats_arrow import decode
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of, parse
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.executions.labels import PROGRAM_LABEL
from tfstats_arrow.formats.rows.groups import group_ids
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.names import Node, kernel_spelling

Dimensions = tuple[int, ...]
CONTROL_FLOW = ("while", "conditional", "call")
_PROGRAM_STATS = ("Hlo Proto", "HLO Proto", "hlo_proto")  # the second is libtpu's
_INSTRUCTIONS = "hlo_module.computations.instructions"
_DETAILS = ("opcode", "metadata.op_name", "metadata.op_type")
# Naming events takes only these fields, and only of the programs that ran. The rest waits for the tables of programs.
_PLAN = plan_for(descriptor_of("HloProto"), only=[f"{_INSTRUCTIONS}.{field}" for field in ("name", *_DETAILS)])


class Program(NamedTuple):
    module: str | None = None
    label: str | None = None  # its key in `Programs.protos`


class Instruction(NamedTuple):
    opcode: str | None = None
    source: Node = Node()  # a fusion has the node of its main instruction
    computation: int | None = None


class Programs:
    def __init__(self, events: Events) -> None:
        self._events = events
        self.protos: dict[str, memoryview] = {}  # each distinct program, by its label
        self._modules: dict[int, str] = {}  # by XLA's id
        self._labels: dict[str, dict[int, str]] = defaultdict(dict)  # by module and id
        self._decoded: dict[str, Rows | None] = {}
        self._by_kernel: dict[str, dict[str, str]] = {}

        names, by_content = events.types.text("value.name"), dict[bytes, str]()
        for row, proto in events.type_stats.blobs(*_PROGRAM_STATS):
            written = names[row].as_py()
            label = by_content.setdefault(xxhash.xxh3_128_digest(proto), written)
            self.protos.setdefault(label, proto)
            if match := PROGRAM_LABEL.fullmatch(written):
                self._labels[match["name"]][wire.signed(int(match["id"]) % 2**64)] = label

    @cached_property
    def of_events(self) -> tuple[Vector, list[Program]]:
        """Return each event's index into a list of the programs that events name, and that list."""
        events = self._events
        for name in events.raw_names.words():
            if match := PROGRAM_LABEL.fullmatch(name):
                self._modules[wire.signed(int(match["id"]) % 2**64)] = match["name"]
        ids, module, words = events.integers("program_id"), events.texts("hlo_module"), events.stats.words.words()
        rows = np.flatnonzero(ids.known | (module != 0))
        group = group_ids(ids.values[rows], ids.known[rows].astype(np.int8), module[rows])
        place, examples = np.zeros(len(events), np.int32), np.zeros(group.max(initial=-1) + 1, np.int64)
        place[rows], examples[group] = group + 1, rows

        named = []
        for row in examples.tolist():
            number = int(ids.values[row]) if ids.known[row] else None
            named.append((words[module[row]] or (None if number is None else self._modules.get(number)), number))
        ran = defaultdict(set)
        for module_name, number in named:
            ran[module_name].add(number)
        return place, [Program(), *(Program(name, self._label(name, number, ran[name])) for name, number in named)]

    def _label(self, module: str | None, number: int | None, ran: set[int | None]) -> str | None:
        """Return the label of the stored program that ran under this module and id, or None if that cannot be told.

        `ran` has the ids that events give for this module.

        A program from JAX's persistent cache runs under the id that it had in the process that compiled it. So an id
        counts only with its module's name, and the name alone does where it can mean nothing else.
        """
        held = self._labels.get(module or "", {})
        unexplained, unused = ran - held.keys() - {None}, held.keys() - ran
        if len(held) == 1 and len(ran - {None}) <= 1:
            return next(iter(held.values()))
        # With both, the ids are another process's, and one that matches can do so by chance.
        if number is None or (unexplained and unused):
            return None
        return held.get(number)

    def describe(self, wanted: Sequence[tuple[Program, str]]) -> list[Instruction]:
        """Return the opcode, source node and computation of each wanted pair of a program and an instruction's name."""
        found, places = [Instruction()] * len(wanted), defaultdict(list)
        for place, (program, _) in enumerate(wanted):
            places[program.label].append(place)
        for label, chosen in places.items():
            if not (rows := self._instructions(label)):
                continue
            names = pa.array([wanted[place][1] for place in chosen], pa.string())
            # The program can have a million names, so they are looked up among the few, and not the other way.
            asked = names.unique()
            is_asked = pc.index_in(rows.text("name").dictionary, asked).take(rows["name"])
            matching = pc.indices_nonzero(is_asked.is_valid())
            row = matching.take(pc.index_in(pc.index_in(names, asked), is_asked.drop_null()))
            details = (rows.text(field).take(row).dictionary_decode().to_pylist() for field in _DETAILS)
            computations = pa.array(rows.parent).take(row).to_pylist()
            for place, computation, opcode, name, op in zip(chosen, computations, *details, strict=True):
                source = Node((name or "").partition(";")[0] or None, op or None)
                found[place] = Instruction(opcode or None, source, computation)
        return found

    def results(self, label: str | None) -> Counter[Dimensions]:
        """Return how many arrays of each shape a program returns, apart from scalars. One that is unknown has none."""
        try:
            result = parse("HloProto", self.protos.get(label or "", b"")).hlo_module.host_program_shape.result
        except MalformedError:  # the reader of programs reports it
            return Counter()
        return Counter(tuple(each.dimensions) for each in result.tuple_shapes or [result] if each.dimensions)

    def instruction_of(self, program: Program, kernel: str) -> str | None:
        """Return the name of the program's instruction that a kernel was compiled from, or None."""
        if not program.label or not (rows := self._instructions(program.label)):
            return None
        if program.label not in self._by_kernel:
            names = rows.text("name").dictionary.to_pylist()
            self._by_kernel[program.label] = {kernel_spelling(name): name for name in names}
        return self._by_kernel[program.label].get(kernel_spelling(kernel))

    def _instructions(self, label: str | None) -> Rows | None:
        if label is None:
            return None
        if label not in self._decoded:
            decoder = decode.best_decoder()(_PLAN)
            try:
                decoder.append(self.protos[label])
                self._decoded[label] = decoder.drain().entries(_INSTRUCTIONS)
            except MalformedError:  # the reader of programs reports it, and its instructions keep their own names
                self._decoded[label] = None
        return self._decoded[label]
