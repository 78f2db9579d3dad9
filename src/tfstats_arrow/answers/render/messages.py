"""This module writes messages as protobuf text or JSON."""

import json
from collections.abc import Iterable
from typing import TextIO

from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from tfstats_arrow.decode.pool import ANY_POOL, POOL
from tfstats_arrow.formats.format import Embedded


def write_messages(found: Iterable[tuple[Message, Embedded | None]], form: str, out: TextIO) -> None:
    """Write the messages. A lone one can be read again, and those of an event file say where in it they were."""
    separator = "["
    for message, event in found:
        place = event and {"kind": event.kind, "step": event.step, "tag": event.tag, "offset_bytes": event.offset}
        if form == "text":
            out.write(f"# {json.dumps(place)}\n" if place else "")
            out.write(text_format.MessageToString(message, as_utf8=False, descriptor_pool=POOL))
            continue
        content = json_format.MessageToDict(message, descriptor_pool=ANY_POOL)
        if place:
            out.write(f"{separator}\n{json.dumps({**place, 'message': content}, indent=2)}")
            separator = ","
        else:
            out.write(json.dumps(content, indent=2) + "\n")
    out.write("\n]\n" if separator == "," else "")
