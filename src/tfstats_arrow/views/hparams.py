"""This module tells which hyperparameters apply to each run."""

from collections.abc import Mapping

from tfstats_arrow.engine.engine import Engine

Hparams = Mapping[str, str]


def hparams_by_run(db: Engine) -> dict[str, Hparams]:
    """Return the hyperparameters of each run that has any, its own or a neighbouring folder's."""
    has_any = "shared_run_hparams" in db.library.given or db.has(
        "SELECT run FROM hparams UNION ALL SELECT run FROM texts"
    )
    return dict(db.rows("FROM shared_run_hparams ORDER BY run")) if has_any else {}
