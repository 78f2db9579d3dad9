"""Reads the programs that XLA compiled (HloProto), from a profile, or from a dump as a proto or as text."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

from tfstats_arrow import decode
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.text import as_text
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Context, Format, Head, Kind, OpenFile, Reader
from tfstats_arrow.formats.hlo import dumps, meshes, tables
from tfstats_arrow.formats.hlo.flatten import flatten_program
from tfstats_arrow.formats.hlo.module import PLAN
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.schema.inputs import PROBLEMS
from tfstats_arrow.schema.table import tables_in

_TABLES = (*tables_in(tables), PROBLEMS)
_TO_FIRST_OPCODE = (1, 3, 2, 2)  # the fields of the module, a computation, an instruction and its opcode
_TEXT_OPENING = re.compile(r"(\s|//.*+)*+HloModule\s")
_WITHOUT_OPERANDS = re.compile(rb"parameter|constant|iota|tuple|after-all|custom-call|fusion|(partition|replica)-id")


def opens_as_program(head: Head) -> bool:
    """Return True if the bytes begin like an HloProto, whose first instruction has an opcode that needs no operands."""
    data = head.data
    try:
        for wanted in _TO_FIRST_OPCODE:
            opening = islice(wire.fields(data, partial=True), wanted)  # fields are written in order
            data = next((data[start:end] for number, _, start, end in opening if number == wanted), data[:0])
    except MalformedError:
        return False
    return bool(_WITHOUT_OPERANDS.fullmatch(data))


def is_named_as_dump(head: Head) -> bool:
    return bool(head.data) and head.name.removesuffix(".gz").endswith((".hlo.pb", ".hlo_proto.pb"))


def is_hlo_text(head: Head) -> bool:
    return bool(_TEXT_OPENING.match(as_text(head.data[:4096], "replace")))


def to_proto(data: memoryview, file: Place | None = None) -> tuple[bytes, Problem | None]:
    """Convert a program's text. The parser is imported only now, as its patterns take long to compile."""
    from tfstats_arrow.formats.hlo.text import files

    return files.to_proto(data, file)


class ProgramReader(Reader):
    """Reads XLA's programs. Where bytes can be kept, those of a profile wait until a table needs them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiting: deque[tuple[Callable[[], memoryview], Origin]] = deque()
        self._file: Place | None = None  # the dump that is being read

    def read(self, file: OpenFile, origin: Origin) -> bool:
        self._file = None if isinstance(file.content, bytes) else file.content
        if file.kind.convert:
            file = replace(file, kind=replace(file.kind, convert=partial(to_proto, file=self._file)))
        return super().read(file, origin)

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        if kind != "profiled_hlo":
            self._store(data, origin, self._file)
        elif not self.context.keep:
            self._store_or_report(lambda: data, origin)
        else:
            if not self._waiting:
                self.out.defer(_TABLES, self._catch_up)
            self._waiting.append((self.context.keep(data), origin))

    def _catch_up(self) -> None:
        while self._waiting:
            self._store_or_report(*self._waiting[0])
            self._waiting.popleft()

    def _store_or_report(self, data: Callable[[], memoryview], origin: Origin) -> None:
        try:
            self._store(data(), origin)
        except MalformedError as error:
            self.out.report(origin, Problem("malformed", f"the XLA program {origin.tag} was skipped: {error.cause}"))

    def _store(self, data: memoryview, origin: Origin, file: Place | None = None) -> None:
        decoder = decode.best_decoder()(PLAN)
        decoder.append(data)  # most programs have fields that are not declared, so those are not worth a note
        flatten_program(decoder.drain(), origin, self.out, partial(_meshes_beside, file))


def _meshes_beside(file: Place | None) -> set[meshes.Mesh]:
    """Return the meshes of a dump's program before it was optimised. JAX 0.10 keeps their names nowhere else."""
    if file is None:
        return set()
    first = dumps.unoptimised(file)
    forms = {first, first.with_name(first.name.replace(".hlo.pb", ".txt"))}
    return {mesh for form in forms for mesh in meshes.meshes_in(dumps.content_of(form) or b"")}


FORMAT = Format(
    name="hlo",
    revision=3,
    kinds=(
        Kind("hlo", "HloProto", encoding="binary", is_surely=opens_as_program, is_probably=is_named_as_dump),
        Kind("hlo_text", "HloProto", encoding="text", is_surely=is_hlo_text, convert=to_proto),
    ),
    tables=tables_in(tables),
    reader=ProgramReader,
    payloads=("profiled_hlo",),  # an HloProto whose origin's tag is its label in the profile
    usual_names=r"\.hlo\.pb|_optimizations\.txt",
    leading_names=r"after_optimizations\.txt$",
    leader_name=dumps.leader_name,
    files_for=dumps.files_for,
)
