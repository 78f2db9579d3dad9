from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tfstats_arrow import cli

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def tfstats(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        status = cli.run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run
