"""This module picks the runs that a page looks into.

Every node of a long history would take minutes, and say little.
"""

from collections.abc import Sequence

from tfstats_arrow.answers.analyses import findings
from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.blocks.key_runs import KEY_RUNS_IN_WORDS
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.trend import is_history, key_runs

_MOST_RUNS = 3


class Focus:
    """The engines of a page: `whole` has every run, and `detail` only the key runs if they are a long history."""

    def __init__(self, db: Engine) -> None:
        self.whole = self.detail = db
        self.notes: list[str] = []
        if db.is_long_history:
            runs = key_runs(db, _MOST_RUNS, fill_up=not is_history(db))  # usual nights add nothing
            self.detail = db.scoped(runs, for_page=True)
            which = f"{len(runs)}, {KEY_RUNS_IN_WORDS}" if len(runs) > 1 else "the latest"
            self.notes = [
                f"The runs, their changes and the problems are those of all {len(db.run_names):,}. The other tables,"
                f" notes and findings are of {which}: {', '.join(sorted(runs))}. `--only` picks others."
            ]
            if db.lacks_rollups:
                self.notes.append(
                    "This took long, as the results that a dataset stores for each run are missing or out of date."
                    " `tfstats compact` stores them again, and so does the next export."
                )
        self.stakes = Stakes(self.detail)

    def engine_for(self, analysis: Analysis) -> Engine:
        return self.whole if analysis.spans_runs else self.detail

    def findings(self) -> list[Finding]:
        return findings(self.engine_for, self.stakes)

    def caveats(self, analyses: Sequence[Analysis]) -> list[str]:
        return [caveat for analysis in analyses for caveat in analysis.caveats(self.engine_for(analysis))]
