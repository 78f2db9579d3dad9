"""The result of listing a Keras model's HDF5 files."""

from dataclasses import dataclass, field

from tfstats_arrow.formats.tensors.checkpoint import Fault, Tensor


@dataclass
class Contents:
    """What one HDF5 file, or all the shards of a model, hold. Paths have no leading slash."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)  # those that belong to no single tensor
    is_legacy: bool = False
    groups: set[str] = field(default_factory=set)
    partly_listed: set[str] = field(default_factory=set)  # the groups that may have more members than were found
    layer_names: dict[str, str] = field(default_factory=dict)  # by the group `vars` of each layer
    legacy_layers: set[str] = field(default_factory=set)  # in a legacy file, the group of each layer
