"""This analysis reports which facts the steps lack, and which sources an older reader wrote."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Flaw
from tfstats_arrow.answers.blocks.units import counted, without_folders
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.step_kinds import samples

_MISSING = "SELECT question, advice, run, step_id FROM shared_missing_in_steps"


def _flaws(db: Engine) -> Iterator[Flaw]:
    traced = {run for (run,) in db.rows("SELECT DISTINCT run FROM nodes")}
    lacking: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # the steps of each run
    for sample, counts in samples(db) if traced else []:
        for question, how, run, step_id in sample.rows(_MISSING):
            if run in traced and step_id in counts:
                lacking[question, how][run] += counts[step_id]
    for (question, how), runs in sorted(lacking.items()):
        where = f"{counted(runs.total(), 'step')} of {min(runs) if len(runs) == 1 else counted(len(runs), 'run')}"
        yield Flaw("note", "missing_fact", None, None, f"{question}, in {where}: {how}")


def _caveats(db: Engine) -> Iterator[str]:
    for dataset in db.datasets:
        if outdated := dataset.outdated_sources():
            first = without_folders(outdated[0])
            yield (
                f"An older reader wrote {counted(len(outdated), 'source')} of this dataset, such as {first}, so"
                " their rows may be incomplete or wrong. `tfstats export --refresh` reads again those that still exist."
            )


ANALYSIS = Analysis(
    "soundness",
    "Problems",
    listed=("missing_facts",),
    examples=(Example("problems", 'db.sql("FROM problems").df()', "what was skipped, repaired or doubted"),),
    spans_runs=True,
    caveats=_caveats,
    flaws=_flaws,
)
