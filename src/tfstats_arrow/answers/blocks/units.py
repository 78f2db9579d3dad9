"""This module writes numbers in readable units, and has other small pieces of wording."""

import re
from pathlib import PureWindowsPath

SCALES = {"ns": (1000, ("ns", "us", "ms", "s")), "bytes": (1024, ("B", "KiB", "MiB", "GiB", "TiB"))}
_DECIMALS = ((0, 99.95), (1, 9.995))  # from what value on fewer than two decimals give three digits
_ABSOLUTE_PATH = re.compile(r"(?<![\w.…/)\]-])(?:file://)?(?:[A-Z]:)?(?:[/\\][\w.@+~…-]+){2,}")


class Amount(str):
    """A number's text, for a column whose cells differ in their units. A report sorts it by its `value`."""

    value: float


def amount(text: str, value: float) -> Amount:
    made = Amount(text)
    made.value = value
    return made


def _scaled(value: float, quantity: str) -> str:
    (base, units), power = SCALES[quantity], 0
    while abs(value) >= 999.5 and power + 1 < len(units):
        value, power = value / base, power + 1
    decimals = next((count for count, least in _DECIMALS if abs(value) >= least), 2) if power else 0
    return f"{value:,.{decimals}f} {units[power]}"


def duration(ns: float) -> str:
    return _scaled(ns, "ns")


def signed_duration(ns: float) -> str:
    return f"+{duration(ns)}" if ns > 0 else duration(ns)


def size(count: float) -> str:
    return _scaled(count, "bytes")


def signed_size(count: float) -> str:
    return f"+{size(count)}" if count > 0 else size(count)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def code_place(file: str | None, line: int | None, function: str | None = None) -> str | None:
    """Return a phrase such as `decode (data.py:12)`, or None without a file."""
    if not file:
        return None
    place = f"{PureWindowsPath(file).name}:{line}"  # it splits at either slash
    return f"{function} ({place})" if function else place


def without_folders(text: str) -> str:
    """Return a message or a setting with only the end of each absolute path, which has no user's name in it.

    It is not for the names of nodes or tags, which can begin with a slash too.
    """

    def end(path: re.Match[str]) -> str:
        top, *rest = re.split(r"[/\\]+", path[0])[1:]
        return "/".join(["…", *rest[top in ("home", "Users") :][-3:]])

    return _ABSOLUTE_PATH.sub(end, text)


def at_most(limit: int, items: list[str]) -> list[str]:
    """Return the first `limit` items of a list, followed by one that says how many more there are."""
    return items if len(items) <= limit else [*items[:limit], f"and {len(items) - limit:,} more"]


def readable(column: str, value: float) -> tuple[str, str]:
    """Return a column's heading and a value's text, going by the unit that ends the column's name."""
    stem, _, unit = column.rpartition("_")
    if unit in SCALES:
        return stem, _scaled(value, unit)
    if unit == "value":  # a logged number, of any size
        return stem, f"{value:.4g}".replace("nan", "NaN")
    return column, f"{value:.1%}" if unit == "share" else f"{value:,}"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."
