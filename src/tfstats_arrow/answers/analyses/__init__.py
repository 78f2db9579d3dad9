"""This package lists the analyses. None imports another or uses its SQL: what they share is in `views`."""

from tfstats_arrow import views
from tfstats_arrow.answers.analyses import (
    compilation,
    efficiency,
    input,
    memory,
    model,
    paths,
    programs,
    runs,
    soundness,
    steps,
    time,
    training,
    trend,
    waits,
    weights,
)
from tfstats_arrow.engine.definitions import parse

# In the order in which they are shown. `diff` is not among them, as it takes two databases.
ANALYSES = (
    waits.ANALYSIS,
    runs.ANALYSIS,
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
LIBRARY = views.LIBRARY._replace(
    definitions=DEFINITIONS, reused={*views.LIBRARY.reused, *(view for each in ANALYSES for view in each.reused)}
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
