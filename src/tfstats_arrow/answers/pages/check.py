"""This module checks whether the files are sound, and says what they can answer."""

from collections.abc import Iterator
from contextlib import suppress

import duckdb
import pyarrow as pa

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.analyses.analysis import Flaw
from tfstats_arrow.answers.blocks.model import Notes
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.answers.pages import problems
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error
from tfstats_arrow.schema.table import INT, TEXT

_SCHEMA = pa.schema({"severity": TEXT, "kind": TEXT, "path": TEXT, "offset_bytes": INT, "message": TEXT})
_NEEDS = [need for analysis in ANALYSES for need in analysis.needs]


def check(db: Engine) -> pa.Table:
    """Return the table of `Database.check`, with damage first. This reads every value."""
    stored = [Flaw("damage", "corrupt", e.path, None, e.cause) for dataset in db.datasets for e in dataset.damage()]
    found = stored or _flaws(db)  # a query that needs a damaged file would fail
    return pa.Table.from_pylist([flaw._asdict() for flaw in found], _SCHEMA)


def _flaws(db: Engine) -> list[Flaw]:
    # These come first, since reading the values verifies their checksums, and adds to `problems`.
    of_values = [flaw for analysis in ANALYSES for flaw in analysis.flaws(db)]
    found = problems.as_flaws(db)
    found += [Flaw("note", "caveat", None, None, caveat) for analysis in ANALYSES for caveat in analysis.caveats(db)]
    found += of_values
    for need in _NEEDS:
        if not need.question and (lack := need.lack(db)):
            found.append(Flaw("note", "missing_fact", None, None, f"{need.answer}: {lack}"))
    return sorted(found, key=lambda flaw: flaw.severity != "damage")


def on_screen(db: Engine, found: pa.Table) -> list[Notes]:
    sentences: dict[str, list[str]] = {"damage": [], "training": [], "note": []}
    for flaw in (Flaw(**row) for row in found.to_pylist()):
        place = flaw.path if flaw.offset_bytes is None else f"{flaw.path}, at byte {flaw.offset_bytes}"
        part = "training" if flaw.severity == "damage" and flaw.kind in ("nan", "divergence") else flaw.severity
        sentences[part].append(f"{place}: {flaw.message}" if flaw.path else flaw.message)
    parts = {
        "What went wrong in the training": sentences["training"],
        "Damage": sentences["damage"] or ["None was found."],
        "What these files can tell": list(_answers(db)),
        "What they cannot tell, and other notes": sentences["note"],
    }
    return [Notes(title, listed, limit=len(listed)) for title, listed in parts.items()]


def _answers(db: Engine) -> Iterator[str]:
    counts: dict[str, int] = {}
    with suppress(duckdb.Error, Error):  # a query needs a damaged file, which is listed
        counts = dict(db.rows("SELECT question, num_steps FROM shared_step_answers WHERE advice IS NULL"))
    for need in _NEEDS:
        with suppress(duckdb.Error):
            count = counts[need.answer] if need.answer in counts else db.value(f"SELECT count(*) FROM ({need.query})")
            if count:
                yield f"{need.answer}: {counted(count, need.noun)}."
