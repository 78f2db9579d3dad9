"""This analysis shows the best trials of a sweep, and says what each hyperparameter did."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.analysis import Analysis
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError, short
from tfstats_arrow.answers.blocks.hparams import listed, varying
from tfstats_arrow.answers.blocks.model import Answer, Block, Notes, ShownTable, Verbatim
from tfstats_arrow.answers.blocks.queries import checked_limit, literal, of_which_run
from tfstats_arrow.answers.blocks.units import amount, at_most, counted, duration, without_folders
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.hparams import Hparams, hparams_by_run

_MOST_LEVELS, _MOST_SETTINGS, _MOST_COLUMNS = 6, 6, 30
_OWN_HEADINGS = ("run", "rank", "best", "best step", "final", "median step")
_LEAST_EXPLAINED, _MOSTLY = 0.05, 0.5  # of the variance of the trials' ranks
_NAMING = re.compile(r"(log|logging|output|save|checkpoint|ckpt|root|run|work)_?(dir|path)$|run_name$")
_TOGETHER = 0.9  # of one hyperparameter's variance, that another explains


def ranked(db: Engine) -> list[Record]:
    """Return the trials that logged the measure, the best first, or none unless there are two.

    Runs with the same settings are a history, or one training that resumed. So are profiles without any.
    """
    if not has_several_logs(db):
        return []
    hparams = hparams_by_run(db).values()
    if (len(hparams) > 1 or db.has("FROM nodes")) and not _settings(hparams):
        return []
    trials = _with_measure(db.computed("shared_trials").to_pylist())
    return trials if len(trials) > 1 and trials[0]["rank"] else []


def has_several_logs(db: Engine) -> bool:
    return db.has("SELECT 1 FROM scalars HAVING min(run) <> max(run)")


def all_trials(db: Engine) -> pa.Table:
    return db.arrow("FROM trials")


def _with_measure(trials: Sequence[Record]) -> list[Record]:
    return [trial | {"hparams": dict(trial["hparams"])} for trial in trials if trial["tag"]]


def settings_of(trials: Sequence[Record]) -> list[str]:
    return _settings([trial["hparams"] for trial in trials])


def _settings(hparams: Collection[Hparams]) -> list[str]:
    """Return the hyperparameters that vary, without those that only name a trial, such as its folder."""
    return [name for name in varying(hparams) if not _NAMING.search(name)]


def winner(db: Engine) -> str | None:
    """Return a sentence on the best trial, or None if the runs are no sweep."""
    if not (trials := ranked(db)):
        return None
    best, names = trials[0], settings_of(trials)[:_MOST_SETTINGS]
    settings = f" ({listed(best['hparams'], names)})" if best["hparams"].keys() & names else ""
    ties = sum(trial["rank"] == 1 for trial in trials) - 1
    tied = f" It is tied with {counted(ties, 'other')}." if ties else ""
    return (
        f"The best of {len(trials):,} trials is {best['run']}{settings}, with {short(best['tag'], 60)}"
        f" {best['best_value']:.4g} at step {best['best_step']}.{tied}"
    )


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if full and db.has("FROM scalars"):
        for best in db.computed("shared_trials").slice(0, 1).to_pylist():
            if best["rank"]:
                label = f"best {short(best['tag'], 40)}{of_which_run(db, best['run'])}"
                yield Answer(label, f"{best['best_value']:.4g}", section="Training")
    if not (trials := ranked(db)):
        return
    names, limit = settings_of(trials), 12 if full else 6
    yield _leaderboard(trials, names, limit, full=full)
    failed = [trial["run"] for trial in trials if not trial["rank"]]
    lost = [f"No finite result, which counts as the worst: {', '.join(at_most(3, failed))}."] if failed else []
    yield Notes("What each hyperparameter did", [*lost, *effects(trials, names)], limit=limit)


def _leaderboard(trials: Sequence[Record], names: Sequence[str], limit: int, *, full: bool) -> ShownTable:
    """Return the table of the trials. A report has all of them, and a column for each hyperparameter."""
    columns = ["run", "rank", "best_value", "best_step", "final_value", "median_step_ns"]
    rows = [[trial[column] for column in columns] for trial in (trials if full else trials[:100])]
    if full:
        settings = {name: _sortable([trial["hparams"].get(name) for trial in trials]) for name in names[:_MOST_COLUMNS]}
    else:
        settings = {"hparams": [listed(trial["hparams"], names[:_MOST_SETTINGS]) or None for trial in trials]}
    rows = [[*row, *(values[number] for values in settings.values())] for number, row in enumerate(rows)]
    return ShownTable(
        f"Best of {counted(len(trials), 'trial')}, by {_measure(trials[0])}",
        [*columns, *(map(_heading, settings) if full else settings)],
        rows,
        "FROM trials",
        note=f"The first {_MOST_COLUMNS} of {len(names):,} hyperparameters." * (len(names) > _MOST_COLUMNS),
        limit=limit,
        totals={"rows": len(trials)},
    )


def _heading(name: str) -> Verbatim:
    return Verbatim(f"{name} (setting)" if name in _OWN_HEADINGS else name)


def _sortable(texts: Sequence[str | None]) -> list[str | None]:
    """Return a hyperparameter's values, as amounts if all are numbers."""
    try:
        return [amount(f"{float(text):.10g}" if "." in text else text, float(text)) if text else None for text in texts]
    except ValueError:
        return [without_folders(text) if text else None for text in texts]


def _measure(trial: Record) -> str:
    return f"{'highest' if trial['is_higher_better'] else 'lowest'} {short(trial['tag'], 60)}"


def effects(trials: Sequence[Record], names: Sequence[str]) -> Iterator[str]:
    """Yield a sentence on each hyperparameter, the most telling first. It goes by ranks, so that no outlier decides."""
    levels = {name: _levels([trial["hparams"].get(name) for trial in trials]) for name in names}
    bundles: list[list[str]] = []
    for name in names:
        twins = (bundle for bundle in bundles if _go_together(levels[name][0], levels[bundle[0]][0]))
        if bundle := next(twins, None):
            bundle.append(name)
        else:
            bundles.append([name])
    ranks = np.array([trial["rank"] or len(trials) for trial in trials], float)
    failure = -math.inf if trials[0]["is_higher_better"] else math.inf
    values = np.array([trial["best_value"] if trial["rank"] else failure for trial in trials])
    left, unclear = ranks - ranks.mean(), []
    while bundles:  # what the strongest explains is taken out, so that a weaker one can show
        bundle = max(bundles, key=lambda bundle: _explained(levels[bundle[0]][0], left)[0])
        bundles.remove(bundle)
        codes, labels = levels[bundle[0]]
        share, rest = _explained(codes, left)
        is_clear = share >= _LEAST_EXPLAINED and _is_beyond_chance(share, len(labels), len(trials))
        medians = [_median_of(values[codes == code]) for code in range(len(labels))]
        order = np.argsort(np.bincount(codes, left) / np.bincount(codes))
        best, worst = order[0], order[-1]
        outcome = f"a median of {medians[best]} with {labels[best]}, against {medians[worst]} with {labels[worst]}"
        if len(bundle) > 1:
            named = ", ".join(at_most(4, bundle))
            yield f"{named} were changed together, and cannot be told apart. By {bundle[0]}: {outcome}."
        elif is_clear:
            yield f"{bundle[0]}: {outcome}."
        elif share >= _MOSTLY:
            yield f"{bundle[0]}: {outcome}. With so few trials, that may be chance."
        else:
            unclear.append(bundle[0])
        left = rest if is_clear or share >= _MOSTLY else left
    if unclear:
        yield f"No effect beyond chance shows for {', '.join(at_most(_MOST_SETTINGS, unclear))}."


def _median_of(values: Vector) -> str:
    return f"{middle:.4g}" if math.isfinite(middle := np.median(values)) else "NaN"


def _levels(texts: Sequence[str | None]) -> tuple[Vector, list[str]]:
    """Return each trial's level of a hyperparameter, and the levels' labels. Many numbers make three ranges."""
    labels, codes = np.unique(
        [short(without_folders(text or "(not logged)"), 40) for text in texts], return_inverse=True
    )
    try:
        numbers = np.array(labels, float)[codes]
    except ValueError:
        return codes, list(labels)
    if len(labels) <= min(_MOST_LEVELS, max(len(texts) // 2, 3)) or not np.isfinite(numbers).all():
        return codes, list(labels)
    _, codes = np.unique(np.searchsorted(np.quantile(numbers, [1 / 3, 2 / 3]), numbers), return_inverse=True)
    ranges = (numbers[codes == code] for code in range(codes.max() + 1))
    return codes, [" to ".join(dict.fromkeys(f"{end:.3g}" for end in (own.min(), own.max()))) for own in ranges]


def _explained(codes: Vector, values: Vector) -> tuple[float, Vector]:
    """Return the share of some centred values' variance that lies between the levels, and what is left of them."""
    rest = values - (np.bincount(codes, values) / np.bincount(codes))[codes]
    return (1 - float(rest @ rest) / float(values @ values) if values @ values > 1e-9 else 0), rest


def _is_beyond_chance(share: float, levels: int, count: int) -> bool:
    """Return True if Kruskal and Wallis's statistic passes its 95% point, by Wilson and Hilferty's approximation."""
    freedom = levels - 1
    return share * (count - 1) >= freedom * (1 - 2 / (9 * freedom) + 1.645 * math.sqrt(2 / (9 * freedom))) ** 3


def _go_together(one: Vector, other: Vector) -> bool:
    """Return True if the level of each hyperparameter nearly always tells that of the other."""
    pairs = np.zeros((one.max() + 1, other.max() + 1))
    np.add.at(pairs, (one, other), 1)
    return bool(min(pairs.max(axis=0).sum(), pairs.max(axis=1).sum()) >= _TOGETHER * len(one))


def chart(db: Engine, tag: str | None, limit: int) -> Figure:
    """Return a chart of the best trials, with the best and the final value of each."""
    query = "FROM trials" if tag is None else f"FROM trials_by({literal(tag)})"
    trials = [trial for trial in _with_measure(db.records(query)) if trial["rank"]]
    if not trials:
        raise NoDataError(f"no run logged {'a loss, a reward or another known measure' if tag is None else repr(tag)}")
    names, shown = settings_of(trials)[:3], trials[: checked_limit(limit)]
    texts = (", ".join(filter(None, [trial["run"], listed(trial["hparams"], names)])) for trial in shown)
    labels = fig.distinct(texts, 70)
    rows: list[Record] = [
        {
            **{"label": label, "which": which, "value": trial[f"{which}_value"], "best at step": trial["best_step"]},
            "step time": trial["median_step_ns"] and duration(trial["median_step_ns"]),
        }
        for label, trial in zip(labels, shown, strict=True)
        for which in ("final", "best")
    ]
    # A trial that blew up at its end would squeeze all the others into one point.
    edge = 10 * max(abs(trial["best_value"]) for trial in shown)
    on_scale = [row for row in rows if not 0 < edge < abs(row["value"]) < math.inf]
    points = fig.layer(
        {"type": "circle", "size": 70, "opacity": 1},
        y=fig.bands(labels),
        x=fig.number("value", short(shown[0]["tag"], 60), scale={"zero": False}),
        color=fig.colours("which", {"best": fig.BLUE, "final": fig.ORANGE}),
        tooltip=fig.tooltip("label", "which", "value", "best at step", "step time"),
    )
    notes = [f"The best {len(shown):,} of {counted(len(trials), 'trial')} with a result."]
    if len(on_scale) < len(rows):
        notes.append(f"Left out: {counted(len(rows) - len(on_scale), 'final value')} beyond {edge:.3g}.")
    return Figure(
        f"Trials, by {_measure(shown[0])}", notes, on_scale, {"height": 22 * len(labels), "layer": [points]}, query
    )


ANALYSIS = Analysis("sweep", "Sweep", sql_beside(__file__), spans_runs=True, opens_summary=True, blocks=_blocks)
