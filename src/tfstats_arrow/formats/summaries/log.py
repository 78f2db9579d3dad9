"""Sorts the summaries of one event file by their plugin, and makes their rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from tfstats_arrow import decode, messages
from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.decode.framing import FOOTER_BYTES, HEADER, message_spans
from tfstats_arrow.decode.plan import Plan, Type, plan_for
from tfstats_arrow.decode.pool import POOL
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, same_name, taken
from tfstats_arrow.formats.rows.output import Origin, Output, Values
from tfstats_arrow.formats.summaries import contents
from tfstats_arrow.formats.summaries.tables import HISTOGRAMS, HPARAMS, RESTART_MARKS, SCALARS, TEXTS
from tfstats_arrow.schema.table import Table

BATCH_BYTES = 4 << 20
_READ_PLUGINS = ("scalars", "histograms", "text", "hparams")
_NO_PLUGIN = "tensors of no plugin"
_IN_WORDS = {"graph_keras_model": "Keras's diagram of layers"}
_MAX_SECONDS = 9e9  # later times do not fit in nanoseconds


@cache
def _plan() -> Plan:
    event = POOL.FindMessageTypeByName("tfstats.SummaryEvent")
    plan = plan_for(event, skipped=("ResourceHandleProto", "VariantTensorDataProto"))
    return tuple(replace(each, type=Type.FRESH) if each.path.endswith(".tensor_content") else each for each in plan)


def _as_ns(seconds: Vector) -> Maybe:
    is_time = (seconds > 0) & (seconds < _MAX_SECONDS)
    return Maybe(np.rint(np.where(is_time, seconds, 0) * 1e6).astype(np.int64) * 1000, is_time)


class Log:
    """Turns the summaries of one event file into rows, a batch at a time."""

    def __init__(self, out: Output, origin: Origin, plugins: dict[str, str], *, is_resumed: bool) -> None:
        """Begin at the record at `origin`. `plugins` has the plugin of each tag so far, and is kept up to date."""
        self.origin, self.plugins = origin._replace(offset=None), plugins
        self._out, self._resumed_at = out, origin.offset if is_resumed else None
        self._decoder = decode.best_decoder()(_plan())
        self._bytes = 0
        self._unread: Counter[str] = Counter()

    def add(self, records: memoryview, origin: Origin) -> None:
        if refused := set(self._decoder.append_records(records)):
            for index, (start, end) in enumerate(islice(message_spans(records), max(refused) + 1)):
                if index in refused:
                    first, last = (origin.offset or 0) + start - HEADER.size, (origin.offset or 0) + end + FOOTER_BYTES
                    message = f"a record is no Event; skipped bytes {first} to {last}"
                    self._out.report(origin, Problem("malformed", message, first, last - first))
        self._bytes += len(records)
        if self._bytes >= BATCH_BYTES:
            self._flatten()

    def finish(self) -> None:
        self._flatten()
        if self._unread:
            counts = ", ".join(
                f"{_IN_WORDS.get(plugin, plugin)} ({count:,})" for plugin, count in sorted(self._unread.items())
            )
            where = f" from byte {self._resumed_at:,} on" if self._resumed_at else ""
            message = f"summaries of these kinds{where} are not read, and TensorBoard shows them: {counts}"
            self._out.report(self.origin, Problem("unread_summaries", message, severity="note"))

    def _flatten(self) -> None:
        self._bytes = 0
        events = self._decoder.drain()
        values = events.entries("summary.value")
        self._add_marks(events, values.parent)
        if not len(values):
            return
        tags = Vocabulary(values.text("tag").dictionary.to_pylist())
        tag = values["tag"]
        if not tag.all():  # before tags, a tensor's summary went by its node
            node = tags.encode(values.text("node_name").dictionary.to_pylist())[values["node_name"]]
            tag = np.where(tag == 0, node, tag)
        batch = _LoggedValues(self._out, self.origin, events, tags, tag)
        plugins, plugin = self._plugins_of(values, tags.words(), tag)

        def rows_of(name: str) -> Vector:
            return np.flatnonzero(plugin == plugins.code(name))

        batch.add_scalars(rows_of("scalars"))
        batch.add_each(HISTOGRAMS, rows_of("histograms"), contents.histogram)
        batch.add_each(TEXTS, rows_of("text"), contents.text)
        batch.add_each(HPARAMS, rows_of("hparams"), contents.hparams)
        for name, count in zip(plugins.words(), np.bincount(plugin).tolist(), strict=False):
            if count and name and name not in _READ_PLUGINS:
                self._unread[name] += count

    def _add_marks(self, events: Rows, logging: Vector) -> None:
        """Add the starts of sessions. Each is timed by the next value, as a script can give its values any times."""
        rows = np.flatnonzero(events["session_log.status"] == messages.SessionLog.START)
        if len(rows):
            following = np.append(logging, -1)[np.searchsorted(logging, rows)]
            self._out.add(
                RESTART_MARKS,
                source_id=np.full(len(rows), self.origin.source_id),
                run=same_name(self.origin.run, len(rows)),
                step=events["step"][rows],
                wall_time_ns=_as_ns(events["wall_time"][np.where(following < 0, rows, following)]),
            )

    def _plugins_of(self, values: Rows, tags: list[str], tag: Vector) -> tuple[Vocabulary, Vector]:
        """Return the names of TensorBoard's plugins, and each value's as a code. Code 0 means an empty value."""
        named = "metadata.plugin_data.plugin_name"
        plugins = Vocabulary(values.text(named).dictionary.to_pylist())
        plugin = values[named].copy()
        plugin[values["metadata.data_class"] == messages.DATA_CLASS_SCALAR] = plugins.code("scalars")

        # TensorFlow 1 names the plugin only with a tag's first value in a file.
        has_tensor = values["tensor"]
        naming = np.flatnonzero(has_tensor & (plugin != 0))[::-1]
        first_naming = np.full(len(tags), len(values))
        first_naming[tag[naming]] = naming  # of repeated indices, the last one is kept
        unnamed = np.flatnonzero(has_tensor & (plugin == 0))
        if len(unnamed):
            known = plugins.encode(self.plugins.get(name, _NO_PLUGIN) for name in tags)[tag[unnamed]]
            first = first_naming[tag[unnamed]]
            is_named_here = (known == plugins.code(_NO_PLUGIN)) & (first < unnamed)
            plugin[unnamed] = np.where(is_named_here, plugin.take(first, mode="clip"), known)
            lacking = unnamed[plugin[unnamed] == plugins.code(_NO_PLUGIN)]
            _, firsts, place = np.unique(tag[lacking], return_index=True, return_inverse=True)
            tensors = contents.LoggedTensors(values)
            guesses = (contents.plugin_by_shape(tensors, row, tags[tag[row]]) for row in lacking[firsts].tolist())
            plugin[lacking] = plugins.encode(guess or _NO_PLUGIN for guess in guesses)[place]
        words = plugins.words()
        for code in np.flatnonzero(first_naming < len(values)):
            self.plugins.setdefault(tags[code], words[plugin[first_naming[code]]])

        for field, name in (("image", "images"), ("audio", "audio"), ("histo", "histograms")):
            plugin[values[field]] = plugins.code(name)
        plugin[values.chose("simple_value")] = plugins.code("scalars")
        return plugins, plugin


class _LoggedValues:
    """A batch of values, with their tags and the events that they came in."""

    def __init__(self, out: Output, origin: Origin, events: Rows, tags: Vocabulary, tag: Vector) -> None:
        self._out, self._origin, self._events, self._tags, self._tag = out, origin, events, tags, tag
        self._values = events.entries("summary.value")
        self._tensors = contents.LoggedTensors(self._values)

    def add_scalars(self, rows: Vector) -> None:
        if len(rows):
            numbers, is_valid = self._tensors.scalars(rows)
            for row in rows[~is_valid]:
                self._report(row, "it is not one real number")
            self._out.add(SCALARS, **self._shared(SCALARS, rows[is_valid]), value=numbers[is_valid])

    def add_each(
        self, table: Table, rows: Vector, convert: Callable[[contents.LoggedTensors, int], Iterator[contents.Row]]
    ) -> None:
        records, owners = [], []
        for row in rows.tolist():
            try:
                found = list(convert(self._tensors, row))
            except MalformedError as error:
                self._report(row, error.cause)
            else:
                records += found
                owners += [row] * len(found)
        if records:
            self._out.add_records(table, records, **self._shared(table, np.array(owners)))

    def _shared(self, table: Table, rows: Vector) -> dict[str, Values]:
        assert table.key
        event = self._values.parent[rows]
        columns: dict[str, Values] = {
            table.key: self._out.new_ids(table.key, len(rows)),
            "source_id": np.full(len(rows), self._origin.source_id),
            "run": same_name(self._origin.run, len(rows)),
            "tag": self._tags.column(self._tag[rows]),
            "step": taken(self._events["step"], event),
            "wall_time_ns": _as_ns(self._events["wall_time"][event]),
        }
        return {name: column for name, column in columns.items() if name in table.columns}

    def _report(self, row: int, cause: str) -> None:
        tag, step = self._tags.words()[self._tag[row]], self._events["step"][self._values.parent[row]]
        self._out.report(self._origin, Problem("malformed", f"{tag!r} at step {step} was skipped: {cause}"))
