"""Converts protobuf text and JSON to binary."""

import codecs
import json
import re
from functools import cache
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError

from tfstats_arrow.decode.pool import ANY_POOL, UNDECLARED, Descriptor, is_repeated, public_names
from tfstats_arrow.errors import MalformedError, Problem

_Fields = dict[str, tuple[int, int, int, int]]
# A string may be cut off. If it then did not match, the search would start again at each escaped quote.
STRING_OR_COMMENT = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?|#.*"""

# In old files, three fields of MemoryStats and one of a cost node began with `host_`.
# A cost node's host_temp_memory_size is still a field of that name.
_RETIRED_TEXT = re.compile(
    STRING_OR_COMMENT + r"|(?P<stats>\bmemory_stats\s*:?\s*[{<][^}>]*)|\bhost_(?P<cost>persistent_memory_size)\b"
)
_RETIRED_KEY = re.compile(r"host_?(persistent|temp)", re.IGNORECASE)
_MAX_CAUSE_CHARS = 200
_TOO_DEEP = "it nests more than 100 levels deep"


def parse_quickly(text: str, message: Any) -> bool:
    """Fill an empty message in C++, as `text_format.Parse` would. Return False if that parser is needed after all."""
    try:
        from tfstats_arrow.decode._text import to_wire
    except ImportError:  # built without a compiler
        return False
    if (data := to_wire(text, *grammar(message.DESCRIPTOR))) is None:
        return False
    try:
        message.ParseFromString(data)
    except DecodeError:  # a string is not UTF-8
        message.Clear()
        return False
    return True


@cache
def grammar(root: Descriptor) -> tuple[list[_Fields], list[dict[str, int]]]:
    """Return the messages and enums that `root` can hold, with their members by name. `root` is the first message."""
    messages, enums = [root], list[Descriptor]()

    def describe(field: Descriptor) -> tuple[int, int, int, int]:
        inner, listed = (field.enum_type, enums) if field.enum_type else (field.message_type or root, messages)
        if inner not in listed:
            listed.append(inner)
        first = field.containing_oneof.fields[0] if field.containing_oneof else field
        return field.number, field.type, 0 if is_repeated(field) else 1 << first.index, listed.index(inner)

    # `describe` appends each new message that it meets, so this loop reaches them all.
    fields = [{field.name: describe(field) for field in message.fields} for message in messages]
    return fields, [{value.name: value.number for value in enum.values} for enum in enums]


def as_text(data: bytes | memoryview, errors: str = "strict") -> str:
    """Decode UTF-8, or the UTF-16 that a PowerShell redirect writes. Any line end ends a comment."""
    is_utf16 = bytes(data[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = str(data, "utf-16" if is_utf16 else "utf-8-sig", errors)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def to_binary(data: bytes | memoryview, message_name: str, encoding: str) -> tuple[bytes, Problem | None]:
    """Parse `text` or `json`, and return the binary message, with a problem if unknown fields were dropped."""
    parse = _parse_json if encoding == "json" else _parse_text
    message = public_names()[message_name]()
    problem = None
    try:
        text = as_text(data)
        try:
            parse(text, message, lenient=False)
        except (text_format.ParseError, json_format.ParseError) as error:
            if "has no field named" not in str(error):
                raise
            message.Clear()
            parse(text, message, lenient=True)
            if not message.ByteSize():
                raise
            if UNDECLARED not in str(error):  # no table holds that content
                problem = Problem("unknown_fields", f"fields were skipped, the first being: {_cause(error)}")
        return message.SerializeToString(deterministic=True), problem
    except UnicodeDecodeError as error:
        raise MalformedError(f"the text is not {error.encoding.upper()}", error.start) from None
    except (RecursionError, EncodeError):
        raise MalformedError(_TOO_DEEP) from None
    except (text_format.ParseError, json_format.ParseError, ValueError, TypeError) as error:
        raise MalformedError(_TOO_DEEP if "Message too deep" in str(error) else _cause(error)) from None


def _cause(error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    # The text parser gives "line:column : 'the whole line': cause", and a line can be the whole file.
    cause = re.sub(r"^(\d+):(\d+) : (?:'.*?': (?=[A-Z]))?", r"line \1, column \2: ", cause)
    cause = re.sub(r"Failed to parse (\w+) field: ", r"\1: ", cause).rstrip(".")
    half = _MAX_CAUSE_CHARS // 2
    return cause if len(cause) <= _MAX_CAUSE_CHARS else f"{cause[:half]} ... {cause[-half:]}"


def _parse_text(text: str, message: Any, *, lenient: bool) -> None:
    def rename(match: re.Match[str]) -> str:
        return match["stats"].replace("host_", "") if match["stats"] else match["cost"] or match[0]

    if "host_persistent_" in text or "host_temp_" in text:
        text = _RETIRED_TEXT.sub(rename, text)
    if lenient or not parse_quickly(text, message):
        text_format.Parse(text, message, allow_unknown_field=lenient, descriptor_pool=ANY_POOL)


def _parse_json(text: str, message: Any, *, lenient: bool) -> None:
    document = json.loads(text, object_pairs_hook=_json_object)
    if isinstance(document, str):  # json.dump(MessageToJson(m)) wraps it once more
        document = json.loads(document, object_pairs_hook=_json_object)
    if not isinstance(document, dict):
        raise ValueError("the JSON is not an object")
    json_format.ParseDict(document, message, ignore_unknown_fields=lenient, descriptor_pool=ANY_POOL)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object under today's field names, refusing a key that would hide another."""
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(found, key=keys.count)!r} is repeated in one object")
    for key in ("memoryStats", "memory_stats"):
        if isinstance(found.get(key), dict):
            found[key] = {_current_key(name): value for name, value in found[key].items()}
    for key in ("hostPersistentMemorySize", "host_persistent_memory_size"):
        if key in found:
            found[_current_key(key)] = found.pop(key)
    return found


def _current_key(key: str) -> str:
    return _RETIRED_KEY.sub(lambda match: match[1].lower(), key)
