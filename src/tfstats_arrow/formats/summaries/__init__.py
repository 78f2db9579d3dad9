"""Reads what a training loop logs for TensorBoard: scalars, histograms, texts and hyperparameters."""

from collections import deque
from collections.abc import Callable

from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Context, Format, Reader, State
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.summaries import tables
from tfstats_arrow.formats.summaries.log import Log
from tfstats_arrow.schema.inputs import PROBLEMS
from tfstats_arrow.schema.table import tables_in

_TABLES = (*tables_in(tables), PROBLEMS)
_PLUGINS = "summary_plugins"  # in the state: a tag, its plugin, the next tag, and so on


class SummaryReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiting: deque[tuple[Callable[[], memoryview], Origin]] = deque()
        self._log: Log | None = None  # of the file that is being decoded
        self._resumed: State = {}

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        if not self.context.keep:
            self._log_of(origin).add(data, origin)
            return
        if not self._waiting:
            self.out.defer(_TABLES, self._catch_up)
        self._waiting.append((self.context.keep(data), origin))

    def flush(self) -> None:
        log, self._log = self._log, None
        if log:
            log.finish()

    def state(self, source_id: int) -> State:
        if not self._log:
            return {_PLUGINS: self._resumed.get(_PLUGINS, [])}
        plugins = self._log.plugins
        self.flush()
        return {_PLUGINS: [word for pair in sorted(plugins.items()) for word in pair]}

    def resume(self, source_id: int, state: State) -> None:
        self.flush()
        self._resumed = state

    def _log_of(self, origin: Origin) -> Log:
        if not self._log or self._log.origin.source_id != origin.source_id:
            self.flush()
            words = list(self._resumed.get(_PLUGINS, []))
            plugins = dict(zip(words[::2], words[1::2], strict=True))
            self._log = Log(self.out, origin, plugins, is_resumed=_PLUGINS in self._resumed)
        return self._log

    def _catch_up(self) -> None:
        while self._waiting:
            kept, origin = self._waiting[0]
            try:
                self._log_of(origin).add(kept(), origin)
            except MalformedError as error:
                self.out.report(origin, Problem("unreadable", f"some summaries were skipped: {error.cause}"))
            self._waiting.popleft()
        self.flush()


FORMAT = Format(
    name="summaries", revision=2, kinds=(), tables=tables_in(tables), reader=SummaryReader, payloads=("summaries",)
)
