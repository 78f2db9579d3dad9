"""This module has what all charts share: their look, their units, and the query behind each."""

import math
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from tfstats_arrow.answers.blocks.units import SCALES
from tfstats_arrow.engine.engine import Record
from tfstats_arrow.errors import Error, printable

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, YELLOW = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442"
RED, INK, GREY, PALE = "#d55e00", "#24292f", "#8c959f", "#d8dee4"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, INK, YELLOW, GREY)  # RED is kept for what needs attention
WIDTH = 860
WHOLE_NUMBERS = {
    "axis": {"tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : format(datum.value, ',d')"},
    "scale": {"zero": False, "nice": False, "padding": 10},
}
NEEDS_EXTRA = "Install the extra: pip install 'tfstats-arrow[plot]'"
_NOTE_CHARS = 150
_MAX_TEXT_CHARS = 240
_CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 15, "color": INK, "subtitleColor": "#57606a", "offset": 12},
    "axis": {"labelFontSize": 11, "titleFontWeight": "normal", "gridColor": "#eaeef2", "domainColor": GREY},
    "axisQuantitative": {"tickCount": 6},
    "legend": {"orient": "bottom", "title": None, "labelFontSize": 11, "labelLimit": 400, "offset": 10},
    "text": {"color": INK, "fontSize": 11},
}


# The findings that a block is evidence for. Each is a kind of finding, or a kind and a run.
Backs = Collection[str | tuple[str, str]]


class NoDataError(Error):
    """The error for a chart whose facts the files lack. Its message says how to record them."""


class Cut(str):
    """A shortened name. A report shows the `whole` one on hover."""

    whole: str


def cut(text: str, whole: str) -> str:
    """Return the text, and let it carry the name that it stands for if that differs."""
    if text.rstrip() == whole:
        return text
    made = Cut(text)
    made.whole = getattr(whole, "whole", whole)
    return made


@dataclass(frozen=True)
class Figure:
    title: str
    notes: Sequence[str]  # sentences on what is shown, and on what was left out
    rows: Sequence[Record]
    view: Record  # Vega-Lite without data, with a list `layer`
    code: str  # the query or Python that gives the rows
    language: str = "SQL"
    backs: Backs = ()

    def spec(self) -> Record:
        subtitle = textwrap.wrap(printable(" ".join(self.notes)), _NOTE_CHARS)
        return {
            "title": {"text": short(self.title, 100), "subtitle": subtitle},
            "width": WIDTH,
            "autosize": {"type": "fit-x", "contains": "padding"},
            "config": _CONFIG,
            **self.view,
            "layer": list(self._layers()),
            "data": {"values": [{key: _plain(value) for key, value in row.items()} for row in self.rows]},
        }

    def whole_names(self) -> dict[str, str]:
        """Return the whole name behind each label that was cut."""
        return {value: value.whole for row in self.rows for value in row.values() if isinstance(value, Cut)}

    def _layers(self) -> Iterator[Record]:
        """Yield the layers that have rows, as Vega warns of one without."""
        for part in self.view["layer"]:
            drawn, having = {key: part[key] for key in ("mark", "encoding")}, part["having"]
            if not having:
                yield drawn
            elif any(row.get(having) for row in self.rows):
                yield {**drawn, "transform": [{"filter": f"datum.{having}"}]}


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else None
    return short(value, _MAX_TEXT_CHARS) if isinstance(value, str) else value


def short(text: str | None, chars: int) -> str:
    """Return the text without its middle if it is too long, and without the control characters that SVG forbids."""
    text = "(unknown)" if text is None else printable(text)
    return text if len(text) <= chars else cut(f"{text[: chars // 3]}…{text[chars // 3 + 1 - chars :]}", text)


def distinct(texts: Iterable[str | None], chars: int) -> list[str]:
    """Return short labels, of which no two are the same. A long name first loses the scopes that most others share."""
    names = [("(unknown)" if text is None else text).split("/") for text in texts]
    uses = Counter(part for parts in names for part in set(parts))
    labels: list[str] = []
    for parts in names:
        whole = printable("/".join(parts))
        for common in sorted(dict.fromkeys(parts[:-1]), key=lambda part: -uses[part]):
            if uses[common] > 1 and len("/".join(parts)) > chars:
                parts[:-1] = (part for part, _ in groupby("…" if part == common else part for part in parts[:-1]))
        # The space keeps a name such as `constructor` from being taken for a member of a JavaScript object.
        label = short("/".join(parts), chars) + " "
        while label in labels:
            label += " "
        labels.append(cut(label, whole))
    return labels


def unit(quantity: str, largest: float) -> tuple[int, str]:
    """Return the divisor and the name of the unit for an axis whose `quantity` is `ns` or `bytes`."""
    base, names = SCALES[quantity]
    power = sum(largest >= base**power for power in range(1, len(names)))
    return base**power, names[power]


def number(field: str, title: str | None = None, **more: Any) -> Record:
    return {"field": field, "type": "quantitative", "title": title, **more}


def bands(labels: Sequence[str]) -> Record:
    """Return an axis with a band for each value of the field `label`, in this order."""
    axis = {"labelLimit": 380, "ticks": False, "domain": False, "labelPadding": 4}
    return {"field": "label", "type": "nominal", "title": None, "scale": {"domain": list(labels)}, "axis": axis}


def colours(field: str, of: Mapping[str, str]) -> Record:
    columns = max(WIDTH // (40 + 6 * max(map(len, of))), 1)
    scale = {"domain": list(of), "range": list(of.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"columns": columns}}


def palette(labels: Iterable[str]) -> dict[str, str]:
    return {label: PALETTE[min(index, len(PALETTE) - 1)] for index, label in enumerate(dict.fromkeys(labels))}


def tooltip(*fields: str) -> list[Record]:
    return [{"field": field, "type": "nominal"} for field in fields]


def layer(mark: Record, having: str | None = None, /, **encoding: Any) -> Record:
    """Return a layer that draws all rows, or only those in which the field `having` is set."""
    return {"mark": mark, "encoding": encoding, "having": having}


def room_for(texts: Iterable[str]) -> Record:
    """Return a scale that stops short of the right edge, so that these texts fit after the longest mark."""
    return {"rangeMax": {"expr": f"width - {6 * max(map(len, texts)) + 8}"}}


def labelled_bars(rows: Sequence[Record], title: str, colour: Record, tips: list[Record], **axis: Any) -> Record:
    """Return a view with a bar for each row: at its `label`, as long as its `value`, and with its `text` beside it."""
    labels = [row["label"] for row in rows]
    scale = {"nice": False, **room_for(row["text"] for row in rows)}
    x = number("value", title, stack=None, axis=axis, scale=scale)
    return {
        "height": 22 * len(labels),
        "transform": [{"calculate": "max(datum.value, 0)", "as": "end"}],
        "encoding": {"y": bands(labels), "tooltip": tips},
        "layer": [
            layer({"type": "bar", "height": 16}, x=x, color=colour),
            layer({"type": "text", "align": "left", "dx": 5}, x=number("end", title), text={"field": "text"}),
        ],
    }
