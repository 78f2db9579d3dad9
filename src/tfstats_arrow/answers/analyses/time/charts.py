"""This module draws where the time goes: the top ops as bars, and name scopes as an icicle."""

from collections import defaultdict
from collections.abc import Iterator

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import checked_limit, equals, extent, fill, where
from tfstats_arrow.answers.blocks.units import duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error
from tfstats_arrow.views import advice

_TOP = """
    SELECT device, {by}, calls::BIGINT AS calls, work_ns::BIGINT AS total_ns, device_share,
           count(*) OVER () AS rows, (sum(work_ns) OVER ())::BIGINT AS all_ns
    FROM {nodes} WHERE work_ns IS NOT NULL ORDER BY work_ns DESC, device, {by} LIMIT {limit}"""
# Only what all the devices of a group run is averaged over them. Replicas often have names of their own.
_FOLDED = """(
        SELECT if(count(DISTINCT device) = devices, alike, min(device)) AS device, {by},
               ceil(sum(calls) / count(DISTINCT device)) AS calls, sum(work_ns) / count(DISTINCT device) AS work_ns,
               sum(work_ns) / sum(all_ns) AS device_share
        FROM (SELECT device, {by}, sum(n.calls) AS calls, sum(n.work_ns) AS work_ns, alike, devices, all_ns,
                     count(*) OVER (PARTITION BY alike, {by}) = devices AS is_on_all
              FROM node_totals n
              JOIN (SELECT run, device, alike, work_ns AS all_ns, count(*) OVER (PARTITION BY run, alike) AS devices
                    FROM time_by_device WHERE {where}) USING (run, device)
              WHERE {where} GROUP BY device, {by}, alike, devices, all_ns)
        GROUP BY alike, devices, {by}, if(is_on_all, NULL, device))"""
_UNFOLDED = """(
        SELECT device, {by}, sum(calls) AS calls, sum(work_ns) AS work_ns,
               sum(work_ns) / nullif(sum(sum(work_ns)) OVER (PARTITION BY device), 0) AS device_share
        FROM node_totals WHERE {where} GROUP BY device, {by})"""
_NOUNS = {"op": "op types", "name": "nodes"}
_BUSIEST = """
    SELECT device, sum(work_ns)::BIGINT AS total_ns FROM node_totals WHERE {where} AND work_ns > 0
    GROUP BY device ORDER BY count(device_ns) = 0, sum(work_ns) DESC, device"""
_SCOPES = """
    WITH named AS (
        SELECT if(scope IS NULL, [name], string_split(name, '/')) AS parts, sum(work_ns) AS ns
        FROM node_totals WHERE {where} AND work_ns > 0 GROUP BY name, scope)
    SELECT parts[:depth] AS path, sum(ns)::BIGINT AS total_ns
    FROM (SELECT *, unnest(range(1, least(len(parts), 16) + 1)) AS depth FROM named)
    GROUP BY path HAVING total_ns >= {least} ORDER BY total_ns DESC, path"""
_LEAST_SHARE = 0.003
_LEVELS = 5
_HEIGHT, _LINE = 480, 11  # pixels
_Tree = dict[tuple[str, ...], list[tuple[tuple[str, ...], int]]]  # a scope's parts, to those inside and their time


def totals_by(db: Engine, by: str, condition: str, *, fold: bool) -> tuple[str, list[str]]:
    """Return SQL that sums these rows of `node_totals` by device and the columns `by`, and any note on it.

    With `fold`, devices that work alike are one.
    """
    has_kernels = fold and db.has(f"FROM nodes WHERE {condition} AND kind = 'kernel'")
    if has_kernels and db.has(f"FROM time_by_device WHERE {condition} AND alike <> device"):
        note = "A row of several devices that work alike has the figures of one, on average."
        return _FOLDED.format(by=by, where=condition), [note]
    return _UNFOLDED.format(by=by, where=condition), []


def top_ops(db: Engine, by: str, run: str | None, device: str | None, limit: int, fold: bool = False) -> Figure:
    if by not in _NOUNS:
        raise Error(f"by must be 'op' or 'name', not {by!r}")
    condition = where(db, "nodes", run=run, device=device)
    nodes, folded = totals_by(db, by, condition, fold=fold)
    query = fill(_TOP, by=by, nodes=nodes, limit=checked_limit(limit))
    if not (found := db.records(query)):
        raise NoDataError(advice.TIMINGS.explained(db, run))
    divisor, unit = fig.unit("ns", found[0]["total_ns"])
    labels = fig.distinct((row[by] for row in found), 60)
    places = sorted({row["device"] for row in found}, key=str)
    devices = dict(zip(places, fig.distinct(places, 50), strict=True))
    rows = []
    for label, row in zip(labels, found, strict=True):
        time, share = duration(row["total_ns"]), "-" if row["device_share"] is None else f"{row['device_share']:.1%}"
        place = f" of {fig.short(row['device'], 24)}" if len(places) > 1 else ""
        tip = {by: row[by], "device": devices[row["device"]], "calls": f"{row['calls']:,}", "time": time}
        rows.append({"label": label, "value": row["total_ns"] / divisor, "text": f"{time}, {share}{place}", **tip})
    colour = fig.colours("device", fig.palette(devices.values()))
    view = fig.labelled_bars(rows, f"total time ({unit})", colour, fig.tooltip(by, "device", "calls", "time"))
    notes = [f"Summed over {extent(db, condition)}. Ops can overlap, so a share is of the device's op time."]
    if found[0]["rows"] > len(found):
        rest = found[0]["all_ns"] - sum(row["total_ns"] for row in found)
        notes.append(f"The top {len(found)} of {found[0]['rows']:,}. The rest take {duration(max(rest, 0))}.")
    notes += folded + advice.untraced_kernels(db, condition)
    return Figure(f"Top {_NOUNS[by]}", notes, rows, view, query)


def scopes(db: Engine, run: str | None, device: str | None) -> Figure:
    devices = db.records(fill(_BUSIEST, where=where(db, "nodes", run=run, device=device)))
    if not devices:
        raise NoDataError(advice.TIMINGS.explained(db, run))
    device, total = devices[0].values()
    condition = equals("device", device) if run is None else f"{equals('run', run)} AND {equals('device', device)}"
    query = fill(_SCOPES, where=condition, least=int(total * _LEAST_SHARE))
    tree: _Tree = defaultdict(list)
    for path, ns in db.rows(query):
        tree[tuple(path[:-1])].append((tuple(path), ns))
    cells = list(_cells(tree, (), 0, total, 0, total * _LINE / _HEIGHT))
    height = min(max(round(2 * _LINE * total / min(cell["ns"] for cell in cells)), 120), _HEIGHT)
    levels = max(cell["level"] for cell in cells) + 1
    tops = [cell["scope"] for cell in cells if not cell["level"] and not cell["is_rest"]]
    hues = dict(zip(tops, (fig.SKY, fig.ORANGE, fig.GREEN, fig.PINK, fig.YELLOW, fig.BLUE), strict=False))
    rows, hue = [], fig.GREY
    for cell in cells:
        hue = hue if cell["level"] else hues.get(cell["scope"], fig.GREY)
        share = cell["ns"] / total
        text = f"{share:.0%} {fig.short(cell['label'], 135 // levels - 4)}" if share * height >= _LINE else ""
        box = {"x": cell["level"], "x2": cell["level"] + 1, "y": cell["at"] / total, "y2": cell["at"] / total + share}
        tip = {"scope": cell["scope"], "time": duration(cell["ns"]), "share": f"{share:.1%}"}
        rows.append({**box, **tip, "text": text, "colour": fig.PALE if cell["is_rest"] else hue})
    x = fig.number("x", axis=None, scale={"domain": [0, levels], "nice": False})
    y = fig.number("y", axis={"format": "%", "grid": False}, scale={"domain": [0, 1], "reverse": True})
    boxes = {"x2": {"field": "x2"}, "y2": {"field": "y2"}, "color": {"field": "colour", "scale": None}}
    room = {"expr": f"width / {levels} - 6"}
    view = {
        "height": height,
        "encoding": {"x": x, "y": y, "tooltip": fig.tooltip("scope", "time", "share")},
        "layer": [
            fig.layer({"type": "rect", "stroke": "white", "strokeWidth": 0.7, "fillOpacity": 0.55}, **boxes),
            fig.layer(
                {"type": "text", "align": "left", "baseline": "top", "dx": 4, "dy": 1, "fontSize": 10, "limit": room},
                text={"field": "text"},
            ),
        ],
    }
    notes = [f"{duration(total)} of op time in {extent(db, condition)}. A scope holds those to its right."]
    if any(cell["is_rest"] for cell in cells):
        notes.append("Small parts are merged.")
    if any(cell["is_cut"] for cell in cells):
        notes.append("Not every scope is opened.")
    if len(devices) > 1:
        notes.append(f"One of {len(devices)} devices.")
    notes += advice.untraced_kernels(db, condition)
    return Figure(f"Time by scope on {fig.short(device, 60)}", notes, rows, view, query)


def _cells(tree: _Tree, parent: tuple[str, ...], at: int, total: int, level: int, legible: float) -> Iterator[Record]:
    """Yield the icicle's cells, each scope before those inside it.

    A scope that is nearly all one child shares its cell.
    """
    end = at + total
    for path, ns in tree[parent]:
        while tree[path] and tree[path][0][1] >= 0.97 * ns:
            path, ns = tree[path][0]
        is_cut = bool(tree[path]) and (level + 1 == _LEVELS or tree[path][0][1] < legible)
        names = {"scope": "/".join(path), "label": "/".join(path[len(parent) :])}
        yield {**names, "level": level, "at": at, "ns": ns, "is_rest": False, "is_cut": is_cut}
        if tree[path] and not is_cut:
            yield from _cells(tree, path, at, ns, level + 1, legible)
        at += ns
    if at < end:
        names = {"scope": "/".join([*parent, "(the rest)"]), "label": "the rest"}
        yield {**names, "level": level, "at": at, "ns": end - at, "is_rest": True, "is_cut": False}
