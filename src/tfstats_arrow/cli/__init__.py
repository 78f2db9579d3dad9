"""This package is the `tfstats` command. It imports other libraries only where a Ctrl-C is caught."""

import gc
import io
import os
import signal
import sys
import threading
import warnings
from types import FrameType
from typing import Any, NoReturn

from tfstats_arrow.errors import Error, InputWarning, printable, without_traceback

FAILED, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
_GRACE_SECONDS = 1
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _WithoutPandas:
    """An import hook that refuses pandas, which pyarrow loads if it can. It would double a short command's time."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("commands do not load pandas", name=name)


class _CtrlC:
    """The handler of Ctrl-C. It remembers one, as DuckDB and an extension's import turn it into errors of their own."""

    was_pressed = False

    @classmethod
    def handle(cls, number: int, frame: FrameType | None) -> NoReturn:
        cls.was_pressed = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one does not wait for the clean-up
        sys.excepthook = lambda *_: None
        sys.unraisablehook = lambda _: None
        if frame and frame.f_globals.get("__name__", "").startswith("duckdb"):
            # DuckDB first waits for its other threads to finish their tasks, and one can be the whole query.
            timer = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), number))
            timer.daemon = True
            timer.start()
        raise KeyboardInterrupt


def main() -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _CtrlC.handle)
    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, _WithoutPandas())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin as NumPy loads, and nothing here uses them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Searching the imported modules for garbage, as they load and again at exit, takes a quarter of a short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run(sys.argv[1:])
    if status == 0:  # a traceback can hold what is still open
        gc.freeze()
    if status in (PIPE_CLOSED, INTERRUPTED):  # or Python would complain, or wait, as it flushes at exit
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if _CtrlC.was_pressed:
        raise KeyboardInterrupt  # Python then dies of the signal, and only that stops a shell's loop
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        return _invoke(arguments)
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except MemoryError:
        _say("error: out of memory; name fewer files, or `tfstats export` them, which streams, and query the dataset")
    except Exception as error:
        if _CtrlC.was_pressed:
            return INTERRUPTED
        ours = isinstance(error, Error) or "duckdb" in type(error).__module__
        _say(f"error: {without_traceback(str(error))}" if ours else f"error: {type(error).__name__}: {error}")
    return FAILED


def _invoke(arguments: list[str]) -> int:
    import click

    from tfstats_arrow.cli.commands import tfstats

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = _show_warning
            with tfstats.make_context("tfstats", arguments) as context:
                status = tfstats.invoke(context)
    except click.exceptions.Exit as done:
        status = done.exit_code
    except click.ClickException as error:
        error.show(usage := io.StringIO())  # it quotes arguments, which a shell's glob takes from file names
        _say(usage.getvalue().rstrip())
        return FAILED
    sys.stdout.flush()
    return int(status or 0)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say(f"warning: {message}")


def _say(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
