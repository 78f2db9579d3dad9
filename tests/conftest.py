from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support import write_log

from tfstats_arrow import cli

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def tfstats(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        status = cli.run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def two_runs(tmp_path):
    """A folder in which run `a` has the steps 0 to 2, and `b` has 10 and 11."""
    write_log(tmp_path / "logs/a/events.out.tfevents.1", range(3))
    write_log(tmp_path / "logs/b/events.out.tfevents.1", [10, 11])
    return tmp_path / "logs"


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history"
