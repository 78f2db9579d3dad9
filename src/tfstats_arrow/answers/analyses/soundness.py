"""This analysis reports which facts the steps lack, and which sources an older reader wrote."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Flaw, Need
from tfstats_arrow.answers.blocks.units import counted, without_folders
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.schema.table import INT, TEXT
from tfstats_arrow.views.step_kinds import samples

_MISSING = "SELECT question, advice, run, step_id FROM shared_missing_in_steps"
_ANSWERS = pa.schema({"question": TEXT, "advice": TEXT, "run": TEXT, "num_steps": INT})
_LACKING = """
    SELECT question, advice, sum(num_steps), min(run), count(*) FROM shared_step_answers
    WHERE advice IS NOT NULL GROUP BY question, advice ORDER BY question, advice"""


def step_answers(needs: Sequence[Need], db: Engine) -> pa.Table:
    """Count the steps that meet each need and, with `advice`, those of each run that lack a fact.

    One step of each kind is asked. Copying those out takes longer than asking, so all questions are asked in one pass.
    """
    traced = {run for (run,) in db.rows("SELECT DISTINCT run FROM nodes")}
    steps: Counter[tuple[str, str | None, str | None]] = Counter()
    for sample, alike in samples(db):
        for question, how, run, step_id in sample.rows(_MISSING) if traced else []:
            if run in traced and step_id in alike:
                steps[question, how, run] += alike[step_id]
        for need in needs:
            found = sample.rows(f"SELECT step_id FROM ({need.query})")
            steps[need.answer, None, None] += sum(alike.get(step_id, 0) for (step_id,) in found)
    rows = [dict(zip(_ANSWERS.names, (*key, count), strict=True)) for key, count in steps.items()]
    return pa.Table.from_pylist(rows, _ANSWERS)


def _flaws(db: Engine) -> Iterator[Flaw]:
    for question, how, steps, run, runs in db.rows(_LACKING) if db.has("FROM nodes") else []:
        where = f"{counted(steps, 'step')} of {run if runs == 1 else counted(runs, 'run')}"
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
