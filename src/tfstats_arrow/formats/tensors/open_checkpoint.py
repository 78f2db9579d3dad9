"""Picks a checkpoint among those that a database has open, and returns the values of its tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from os import PathLike
from typing import Any

from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.errors import Error
from tfstats_arrow.formats.tensors.blocks import read_array
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Tensor
from tfstats_arrow.formats.tensors.names import Meaning, object_path
from tfstats_arrow.formats.tensors.values import Array

_MAX_LISTED = 5


@dataclass(frozen=True)
class OpenCheckpoint:
    """A checkpoint whose tensors can be asked for by name or by label."""

    checkpoint: Checkpoint
    meanings: dict[str, Meaning]
    strict: bool

    def __contains__(self, name: object) -> bool:
        return name in self._by_any_name

    def array(self, name: str) -> Array:
        with RangeReader() as reader:
            return read_array(self._by_any_name.get(name) or self._refuse(name), reader)

    def to_npz(self, destination: str | PathLike[str], names: str | Iterable[str] | None) -> list[str]:
        """Write the tensors that match these names or globs, or all of them, and return their keys.

        A damaged tensor is an error if it is named outright. One that a glob reaches is skipped.
        """
        from tfstats_arrow.formats.tensors.npz import undamaged, write_npz

        if names is None:
            names = "*"
        chosen: dict[str, Tensor] = {}
        for name in [names] if isinstance(names, str) else names:
            if name in self._by_any_name:
                found = [self._by_any_name[name]]
            else:
                matches = {tensor.name: tensor for key, tensor in self._by_any_name.items() if fnmatchcase(key, name)}
                found = list(undamaged(matches.values() or [self._refuse(name)], strict=self.strict))
            chosen |= {tensor.name: tensor for tensor in found}
        if not chosen:
            raise Error("there is no tensor to write", self.checkpoint.path)
        return write_npz(sorted(chosen.values(), key=lambda tensor: tensor.name), destination)

    @cached_property
    def _by_any_name(self) -> dict[str, Tensor]:
        """Return the tensors by name and by label. An original also has its object path, as its copy does."""
        tensors = self.checkpoint.tensors
        has_copies = any(meaning.role == "copy" for meaning in self.meanings.values())
        by_path = {object_path(name): tensor for name, tensor in tensors.items()} if has_copies else {}
        return by_path | {meaning.label: tensors[name] for name, meaning in self.meanings.items()} | tensors

    def _refuse(self, name: str) -> Tensor:
        """Raise the Error for a name that no tensor has, with a suggestion."""
        close = get_close_matches(name.removesuffix(":0"), self._by_any_name, 1)
        hint = f"did you mean {close[0]!r}?" if close else "the table `tensors` lists them"
        if self.checkpoint.faults:
            hint = "it may be in the part that is damaged; see the table `problems`"
        raise Error(f"there is no tensor {name!r}; {hint}", self.checkpoint.path)


def one_checkpoint(
    rows: Sequence[dict[str, Any]], opened: Mapping[int, OpenCheckpoint], **wanted: object
) -> OpenCheckpoint:
    """Return the only checkpoint whose row of `checkpoints` has the wanted values. None matches any value."""
    wanted = {column: value for column, value in wanted.items() if value is not None}
    matches = [row for row in rows if all(row[column] == value for column, value in wanted.items())]
    if not rows:
        raise Error("there is no checkpoint among the files that were read")
    if not matches:
        asked = " and ".join(f"{column}={value!r}" for column, value in wanted.items())
        raise Error(f"no checkpoint has {asked}; there are: {first_paths(rows)}")
    if len(matches) > 1:
        how = "open just one, or say which with step=, run= or checkpoint_id="
        raise Error(f"there are {len(matches)} checkpoints; {how}: {first_paths(matches)}")
    if matches[0]["checkpoint_id"] not in opened:
        raise Error("a dataset holds no values of tensors; read the checkpoint itself", matches[0]["path"])
    return opened[matches[0]["checkpoint_id"]]


def first_paths(rows: Sequence[dict[str, Any]]) -> str:
    """Return the paths of the first few rows, for a message."""
    paths = ", ".join(row["path"] for row in rows[:_MAX_LISTED])
    return f"{paths}, ..." if len(rows) > _MAX_LISTED else paths
