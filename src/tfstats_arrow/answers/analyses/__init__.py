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
from tfstats_arrow.engine.engine import Library as Library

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
PUBLIC = {name: found for name, found in DEFINITIONS.items() if not found.is_private}
VIEWS = {name: found for name, found in PUBLIC.items() if found.kind == "VIEW"}
