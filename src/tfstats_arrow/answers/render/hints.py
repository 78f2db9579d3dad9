"""This module takes the hints out of prose for a report. A hint is a clause with one of our names in backticks."""

import re

from tfstats_arrow.answers.analyses import PUBLIC
from tfstats_arrow.formats import TABLES

# What only someone with the files can use: a command, a flag, a function, or the name of a table or a view.
_HINT = re.compile(rf"`(tfstats |tfs\.|--|({'|'.join([*PUBLIC, *TABLES])})`)")


def without_hints(text: str) -> str:
    """Return prose without what a report's reader cannot use: the clauses that hint at commands, and ids of steps."""
    clauses = re.split(r"(?<=[.;]) ", re.sub(r" \(step_id \d+\)", "", text))
    return re.sub(";$", ".", " ".join(clause for clause in clauses if not _HINT.search(clause)))
