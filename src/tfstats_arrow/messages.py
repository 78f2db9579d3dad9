"""Protobuf classes for TensorFlow's messages, by their short names: `messages.StepStats`.

They live in a private pool, so they work beside TensorFlow's own but are not the same classes:
pass bytes between the two. Enums and their values are here too: `messages.DataType`, `messages.DT_FLOAT`.
"""

from typing import Any

from tfstats_arrow.decode.pool import public_names as _public_names


def __getattr__(name: str) -> Any:
    try:
        return _public_names()[name]
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return sorted(_public_names())
