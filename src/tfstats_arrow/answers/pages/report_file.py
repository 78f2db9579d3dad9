"""This module delivers a report: into a notebook, or to a file, written whole and only over an earlier report."""

import os
from pathlib import Path

from tfstats_arrow.answers.pages.report import report
from tfstats_arrow.answers.render.html import START, rendered
from tfstats_arrow.answers.render.html.vega import vega_script
from tfstats_arrow.decode.files.replacing import replacing
from tfstats_arrow.engine.engine import Engine


class Report:
    """A report that shows itself in a notebook. `str` gives its HTML."""

    def __init__(self, db: Engine, baseline: Engine | None) -> None:
        self._page = report(db, baseline, vega_script(), None)

    def __str__(self) -> str:
        return self._page

    def __repr__(self) -> str:
        return "<Report: it shows itself in a notebook; give to_html a path to write it>"

    def _repr_html_(self) -> str:
        return rendered("framed.html", page=self._page)


def write_report(db: Engine, baseline: Engine | None, destination: str | os.PathLike[str]) -> None:
    vega = vega_script()
    with replacing(destination, "tfstats report did not write", _is_report) as staged:
        staged.write_bytes(report(db, baseline, vega, staged).encode())


def _is_report(path: Path) -> bool:
    """Return True if the file is an earlier report. No input is one, so no input is ever replaced."""
    with path.open("rb") as file:
        return file.read(len(START)) == START.encode()
