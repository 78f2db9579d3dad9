"""This package lists the analyses. None imports another or uses its SQL: what they share is in `views`."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import chain

import pyarrow as pa

from tfstats_arrow import views
from tfstats_arrow.answers.analyses import (
    causes,
    compilation,
    efficiency,
    input,
    memory,
    model,
    paths,
    programs,
    runs,
    sharding,
    soundness,
    steps,
    sweep,
    time,
    training,
    trend,
    waits,
    weights,
)
from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.engine.definitions import parse
from tfstats_arrow.engine.engine import Engine

# In the order in which they are shown. `diff` is not among them, as it takes two databases.
ANALYSES = (
    sweep.ANALYSIS,
    runs.ANALYSIS,
    waits.ANALYSIS,
    efficiency.MFU,
    causes.ANALYSIS,
    sharding.ANALYSIS,
    trend.ANALYSIS,
    steps.ANALYSIS,
    input.ANALYSIS,
    compilation.ANALYSIS,
    time.ANALYSIS,
    programs.ANALYSIS,
    efficiency.ANALYSIS,
    memory.ANALYSIS,
    paths.ANALYSIS,
    training.ANALYSIS,
    model.ANALYSIS,
    weights.ANALYSIS,
    soundness.ANALYSIS,
)

DEFINITIONS = {**views.LIBRARY.definitions, **{found.name: found for each in ANALYSES for found in parse(each.sql)}}


def findings(engine_for: Callable[[Analysis], Engine], stakes: Stakes) -> list[Finding]:
    """Return every analysis's findings, in order of rank."""

    def of(analysis: Analysis) -> list[Finding]:
        return list(analysis.findings(engine_for(analysis), stakes))

    found = stakes.db.side_by_side([partial(of, analysis) for analysis in ANALYSES])
    return sorted(chain(*found), key=lambda finding: finding.rank)


def _findings_table(db: Engine) -> pa.Table:
    page = db.scoped(for_page=True)
    return pa.Table.from_pylist(
        list(map(asdict, findings(lambda _: page, Stakes(page)))), DEFINITIONS["findings"].schema
    )


LIBRARY = views.LIBRARY._replace(
    definitions=DEFINITIONS,
    computed={
        **views.LIBRARY.computed,
        "findings": _findings_table,
        "shared_step_answers": partial(
            soundness.step_answers, [need for each in ANALYSES for need in each.needs if need.noun == "step"]
        ),
        "shared_trials": sweep.all_trials,
    },
    streamed={
        **views.LIBRARY.streamed,
        **{view: partial(views.from_pages, view) for each in ANALYSES for view in each.streamed},
        "findings": lambda db: iter([db.computed("findings")]),
    },
    reused={*views.LIBRARY.reused, *(view for each in ANALYSES for view in each.reused)},
)


def _sections() -> dict[str, str]:
    """Return the reference's section for each definition, in order. Those that no analysis lists come first."""
    claimed = {
        name: analysis.section.lower()
        for analysis in ANALYSES
        for name in (*analysis.listed, *(found.name for found in parse(analysis.sql)))
    }
    return {name: "ops and steps" for name in DEFINITIONS if name not in claimed} | claimed


SECTIONS = {name: section for name, section in _sections().items() if not DEFINITIONS[name].is_private}
PUBLIC = {name: DEFINITIONS[name] for name in SECTIONS}
VIEWS = {name: found for name, found in PUBLIC.items() if found.kind == "VIEW"}
