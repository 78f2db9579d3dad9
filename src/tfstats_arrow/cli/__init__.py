"""The `tfstats` command."""

import io
import os
import sys
import warnings
from typing import Any, NoReturn

import click

from tfstats_arrow.cli.commands import tfstats
from tfstats_arrow.errors import Error, InputWarning, printable

FAILED, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


class _WithoutPandas:
    """pyarrow imports pandas if it can. No command needs it, and it would double the time of a short one."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("commands do not load pandas", name=name)


def main() -> NoReturn:
    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, _WithoutPandas())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    if status == PIPE_CLOSED:  # or Python would complain as it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = _show_warning
            with tfstats.make_context("tfstats", arguments) as context:
                status = tfstats.invoke(context)
        sys.stdout.flush()
        return int(status or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except MemoryError:
        _say("error", "out of memory; name fewer files, or `tfstats export` them, which streams, and query the dataset")
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # as DuckDB reports it
            return INTERRUPTED
        ours = isinstance(error, Error) or "duckdb" in type(error).__module__
        _say("error", str(error) if ours else f"{type(error).__name__}: {error}")
    return FAILED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", str(message))


def _say(level: str, message: str) -> None:
    print(f"{level}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
