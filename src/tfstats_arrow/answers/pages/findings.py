"""This module gathers the findings of all analyses."""

from dataclasses import asdict

import pyarrow as pa

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.analyses.analysis import Stakes
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.schema.table import FLOAT, INT, TEXT

_SCHEMA = pa.schema(
    {"run": TEXT, "kind": TEXT, "text": TEXT, "query": TEXT, "stake_share": FLOAT, "stake_ns": INT, "stake_bytes": INT}
)


def findings(focus: Focus) -> list[Finding]:
    """Return every analysis's findings, in order of rank."""
    stakes = Stakes(focus.detail)
    found = [finding for analysis in ANALYSES for finding in analysis.findings(focus.engine_for(analysis), stakes)]
    return sorted(found, key=lambda finding: finding.rank)


def findings_table(db: Engine) -> pa.Table:
    found = findings(Focus(db.scoped(for_page=True), on_all=True))
    return pa.Table.from_pylist(list(map(asdict, found)), _SCHEMA)
