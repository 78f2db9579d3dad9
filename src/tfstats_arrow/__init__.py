"""TensorFlow's traces as Arrow tables, SQL and Parquet, without TensorFlow.

import tfstats_arrow as tfs

db = tfs.read("logs/")
db.sql("SELECT device, op, sum(dur_ns)::BIGINT AS ns FROM ops GROUP BY ALL ORDER BY ns DESC").df()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.version import __version__ as __version__

if TYPE_CHECKING:
    from tfstats_arrow import messages, plot
    from tfstats_arrow.api import compact, diff, drop, export, label, read, repair
    from tfstats_arrow.database import Database

__all__ = [
    "Database",
    "Error",
    "InputWarning",
    "compact",
    "diff",
    "drop",
    "export",
    "label",
    "messages",
    "plot",
    "read",
    "repair",
]


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that `tfstats --help` need not load Arrow and DuckDB."""
    if name in ("messages", "plot"):
        return import_module(f"tfstats_arrow.{name}")
    if name in __all__:
        return getattr(import_module("tfstats_arrow.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
