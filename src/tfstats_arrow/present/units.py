"""Numbers in readable units."""


def _scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.5 and power + 1 < len(units):
        value, power = value / base, power + 1
    digits = 0 if not power or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{digits}f} {units[power]}"


def duration(ns: float) -> str:
    return _scaled(ns, 1000, ("ns", "us", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable(column: str, value: float) -> tuple[str, str]:
    """A heading and a cell, going by the unit that ends the column's name."""
    stem, _, unit = column.rpartition("_")
    if unit in ("ns", "bytes"):
        return stem, duration(value) if unit == "ns" else size(value)
    return column, f"{value:.1%}" if unit == "share" else f"{value:,}"
