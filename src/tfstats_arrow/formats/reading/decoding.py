"""Parses the messages of one file into protobuf objects, for `tfstats decode`."""

from collections.abc import Iterator

from google.protobuf.message import Message

from tfstats_arrow.decode.files import foreign
from tfstats_arrow.decode.files.window import UnreadableError, Window, open_window
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import Error, MalformedError, Problem
from tfstats_arrow.formats import KINDS, kind_named
from tfstats_arrow.formats.format import Embedded, Head, Kind, OpenFile
from tfstats_arrow.formats.reading.detect import HEAD_BYTES, detect
from tfstats_arrow.formats.reading.problems import Problems
from tfstats_arrow.formats.reading.sources import find
from tfstats_arrow.formats.rows.output import Origin


def messages_of(path: str, *, kind: str | None, strict: bool) -> Iterator[tuple[Message, Embedded | None]]:
    """Yield the file's message, or each trace and graph of an event file with the event that held it."""
    sources = find(path).sources
    models = [source for source in sources if source.path.endswith(("saved_model.pb", "saved_model.pbtxt"))]
    sources = models if len(models) == 1 else sources  # a SavedModel comes with its variables
    if len(sources) != 1:
        raise Error(f"name one file; this holds {len(sources)}", path)
    origin, problems = Origin(0, sources[0].path, ""), Problems(strict=strict)
    found = False
    try:
        with open_window(sources[0].content) as window:
            for item in _items(window, origin.path, kind_named(kind) if kind else None):
                if isinstance(item, Problem):
                    problems.add(origin, item)
                else:
                    found = True
                    yield item
    except UnreadableError as error:
        raise Error(str(error), origin.path) from None
    except MalformedError as error:
        raise Error(error.cause, origin.path, error.offset) from None
    if not found:
        raise problems.first() or Error("the event file holds no trace and no graph", origin.path)
    problems.warn(1)


def _items(window: Window, path: str, kind: Kind | None) -> Iterator[tuple[Message, Embedded | None] | Problem]:
    head = Head(window.peek(HEAD_BYTES), path)
    detected = detect(head, kind) if head.data else None
    if not detected:
        raise MalformedError(window.failure or foreign.describe(head.data, head.name))
    if not detected.kind.unpack:
        data, dropped = OpenFile(*detected, b"", window).message()
        if dropped:
            yield dropped
        yield _parsed(detected.kind, data), None
        return
    for item in detected.kind.unpack(window):
        try:
            yield item if isinstance(item, Problem) else (_parsed(KINDS[item.kind], item.data), item)
        except MalformedError as error:
            yield Problem("malformed", error.cause, item.offset)


def _parsed(kind: Kind, data: memoryview) -> Message:
    if not kind.message:
        raise MalformedError(f"a {kind.name} file holds no protobuf message")
    message: Message = parse(kind.message, data)
    return message
