"""The checkpoints and constants from which a database can return the values of tensors."""

from dataclasses import dataclass, field

from tfstats_arrow.formats.tensors.constants import Constants
from tfstats_arrow.formats.tensors.open_checkpoint import OpenCheckpoint


@dataclass(frozen=True)
class HeldValues:
    checkpoints: dict[int, OpenCheckpoint] = field(default_factory=dict)  # by checkpoint_id
    constants: list[Constants] = field(default_factory=list)
