"""Detects a file's kind and encoding from its first bytes. Its name only breaks ties."""

import re
from pathlib import PurePath
from typing import NamedTuple

from tfstats_arrow.decode.files import foreign
from tfstats_arrow.decode.files.window import Window
from tfstats_arrow.decode.pool import Descriptor, descriptor_of
from tfstats_arrow.decode.resemblance import fit
from tfstats_arrow.decode.text import STRING_OR_COMMENT, as_text
from tfstats_arrow.formats import KINDS
from tfstats_arrow.formats.format import Head, Kind
from tfstats_arrow.formats.reading.sources import Source

HEAD_BYTES = 1 << 16
# The kinds that are a bare message, with its type, in the order that settles a tie.
BARE_MESSAGES = {
    kind: descriptor_of(kind.message)
    for kind in sorted(KINDS.values(), key=lambda kind: kind.tie_rank)
    if kind.message and not kind.encoding
}

_JSON_START = re.compile(r'\s*("(\s|\\[nrt])*)?\{(\s|\\[nrt])*\\?"\w+\\?"(\s|\\[nrt])*:')
_JSON_KEY = re.compile(r'"(\w+)\\?"\s*:')
_TEXT_START = re.compile(r"(\s|#.*+)*+[a-z_]+\s*[:{<\[]")
_TEXT_KEY = re.compile(STRING_OR_COMMENT + r"|\b([a-z_]+)\s*[:{<\[]")


class Detected(NamedTuple):
    kind: Kind
    encoding: str  # binary, text or json


def detect(head: Head, kind: Kind | None = None) -> Detected | None:
    """Return a file's kind and encoding, or None if it is of no known kind.

    `head` has the first HEAD_BYTES of the file. With `kind`, only the encoding is left to find.
    """
    found = None
    if (head.data or kind) and not foreign.line_ends_changed(head.data):
        found = Detected(kind, _encoding(head.data, kind)) if kind else _recognised(head) or _best_fit(head)
    probable = (each for each in KINDS.values() if each.is_probably and each.is_probably(head))
    return found or next((Detected(each, each.encoding or "binary") for each in probable), None)


def detect_source(window: Window, source: Source, kind: str | None) -> tuple[Head, Detected | None]:
    """Return the head of an open source, and what it is. `kind` is the one that the user asked for."""
    head = Head(window.peek(HEAD_BYTES), PurePath(source.path).name, source.content)
    # An empty message is sound, but an empty file is a mistake, whatever kind was asked for.
    forced = source.kind or (kind if head.data else None)
    return head, detect(head, KINDS[forced] if forced else None)


def _encoding(data: memoryview, kind: Kind) -> str:
    """Return the encoding of a file whose kind was given."""
    if kind not in BARE_MESSAGES:
        return kind.encoding or "binary"
    encoding, keys = _text_keys(data)
    # Text that opens badly goes to its own parser too, which can tell the line. A binary message can look like text.
    if not keys and foreign.is_text(data) and fit(BARE_MESSAGES[kind], data).misfits:
        return "json" if _JSON_KEY.search(as_text(data, "replace")) else "text"
    return encoding


def _recognised(head: Head) -> Detected | None:
    """Return the kind whose own test accepts the file, or whose field names its text or JSON has, or None."""
    for kind in KINDS.values():
        if kind.is_surely and kind.is_surely(head):
            return Detected(kind, kind.encoding or "binary")
    encoding, keys = _text_keys(head.data)
    for kind, message in BARE_MESSAGES.items():
        telling = kind.telling_keys.split()
        if keys and _begins_with_own_keys(message, keys) and (not telling or set(telling) & set(keys)):
            return Detected(kind, encoding)
    return None


def _best_fit(head: Head) -> Detected | None:
    """Return the kind of binary message that the bytes fit best, or None if none is plausible."""
    fits = {kind: fit(message, head.data) for kind, message in BARE_MESSAGES.items()}

    def merit(kind: Kind) -> tuple[int, bool]:
        return fits[kind].score, bool(kind.name_hint and re.search(kind.name_hint, head.name.lower()))

    best = max((kind for kind, found in fits.items() if found.plausible), key=merit, default=None)
    if not best or (fits[best].misfits and foreign.is_recoded(head.data)):
        return None
    return Detected(best, "binary")


def _begins_with_own_keys(message: Descriptor, keys: list[str]) -> bool:
    """Return True if the keys, up to the first that nests, are fields of this message.

    The first key alone would not do, since anyone's JSON can begin with a `version`.
    """
    for key in keys:
        field = message.fields_by_name.get(key)
        if not field or field.message_type:
            return bool(field)
    return True


def _text_keys(head: memoryview) -> tuple[str, list[str]]:
    """Return the encoding, and for text or JSON the field names in the order written."""
    text = as_text(head, "replace")
    if _JSON_START.match(text):
        keys = dict.fromkeys(_JSON_KEY.findall(text))
        return "json", [re.sub(r"(?=[A-Z])", "_", key).lower() for key in keys]
    if _TEXT_START.match(text) and "\x12" not in text and "\0" not in text:
        return "text", [key for key in dict.fromkeys(_TEXT_KEY.findall(text)) if key]
    return "binary", []
