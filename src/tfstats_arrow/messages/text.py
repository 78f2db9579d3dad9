"""Protobuf text and JSON to binary."""

import codecs
import json
import re
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import EncodeError

from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.messages.fast_text import parse_quickly
from tfstats_arrow.messages.pool import ANY_POOL, UNDECLARED, public_names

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


def as_text(data: bytes | memoryview, errors: str = "strict") -> str:
    """Decode UTF-8, or the UTF-16 that a PowerShell redirect writes. Any line end ends a comment."""
    wide = bytes(data[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = str(data, "utf-16" if wide else "utf-8-sig", errors)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def to_binary(data: bytes | memoryview, message_name: str, encoding: str) -> tuple[bytes, Problem | None]:
    """Parse `text` or `json`. The problem, if any, is that fields unknown to us were dropped."""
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
