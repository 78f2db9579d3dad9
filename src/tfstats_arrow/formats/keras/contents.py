"""What was found in one HDF5 file, or in all the shards of a model."""

from dataclasses import dataclass, field

from tfstats_arrow.formats.tensors.checkpoint import Fault, Tensor


@dataclass
class Contents:
    """Groups and tensors go by their paths, without the leading slash."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)  # of no one tensor
    is_legacy: bool = False
    groups: set[str] = field(default_factory=set)
    partly_listed: set[str] = field(default_factory=set)  # the groups that may have more members than were found
    layer_names: dict[str, str] = field(default_factory=dict)  # by the group `vars` of each layer
    legacy_layers: set[str] = field(default_factory=set)  # in a legacy file, the group of each layer
    places: dict[str, tuple[int, int]] = field(default_factory=dict)  # of each tensor: its shard, and its address there
