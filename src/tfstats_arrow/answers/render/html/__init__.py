"""This package renders blocks as HTML that works offline."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.model import is_empty
from tfstats_arrow.answers.blocks.units import sentence
from tfstats_arrow.answers.render.columns import rest_of
from tfstats_arrow.answers.render.hints import without_hints
from tfstats_arrow.answers.render.html.parts import look_of, shown_columns
from tfstats_arrow.errors import printable
from tfstats_arrow.version import __version__

START = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="tfstats report">'
_MAX_PROSE_CHARS = 1000
_IN_ORDER = ("shared", "tables", "charts", "curves", "timeline", "scopes", "search", "page")
_SCRIPTS = [f"scripts/{name}.js" for name in _IN_ORDER]


def report_page(vega: str, **contents: Any) -> str:
    """Return a report's HTML, with its style and scripts inside. `vega` is the script that defines vegaEmbed."""
    style, *ours = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", *_SCRIPTS))
    scripts = {base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(): script for script in (vega, *ours)}
    return rendered("report.html", start=START, style=style, scripts=scripts, version=__version__, **contents)


def rendered(template: str, **contents: Any) -> str:
    return _templates().get_template(template).render(contents)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfstats_arrow.answers.render.html", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "allow_nan": False, "separators": (",", ":")}
    environment.filters |= {
        "text": _text,
        "code": lambda code: "\n".join(map(printable, code.split("\n"))),
        "plain": without_hints,
        "anchor": lambda title: title.lower().replace(" ", "-"),
        "columns": shown_columns,
        "look": look_of,
        "rest": rest_of,
        "sentence": sentence,
        "block_type": lambda block: type(block).__name__,
    }
    environment.tests["empty"] = is_empty
    return environment


def _text(text: str, chars: int = _MAX_PROSE_CHARS) -> str:
    return short(text, chars)
