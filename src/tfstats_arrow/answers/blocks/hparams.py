"""This module puts hyperparameters into words."""

from collections.abc import Collection

from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.units import without_folders
from tfstats_arrow.views.hparams import Hparams

_MAX_VALUE_CHARS = 40  # Lightning logs a whole model as one. A commit has just this many.


def varying(of_runs: Collection[Hparams]) -> list[str]:
    """Return the names of the hyperparameters that do not have the same value in all these runs."""
    names = sorted({name for hparams in of_runs for name in hparams})
    return [name for name in names if len({hparams.get(name) for hparams in of_runs}) > 1]


def shortened(hparams: Hparams, names: Collection[str]) -> dict[str, str]:
    return {name: short(without_folders(hparams[name]), _MAX_VALUE_CHARS) for name in names if name in hparams}


def listed(hparams: Hparams, names: Collection[str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in shortened(hparams, names).items())
