"""Damage that reading does not come upon."""

from tfstats_arrow.database import Database
from tfstats_arrow.errors import Error


def stored_damage(db: Database) -> list[Error]:
    """Verifies every file of the datasets that were opened."""
    return [error for dataset in db._datasets for error in dataset.damage()]
