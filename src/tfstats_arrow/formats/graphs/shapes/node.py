"""The interface between the rules for shapes and the nodes that they are applied to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfstats_arrow.formats.graphs.shapes.facts import Facts, NotKnownError, Numbers, declared

_MAX_OUTPUTS = 1 << 12


class FedNode(NamedTuple):
    """A node as a rule sees it: what is known of its inputs, and its attrs."""

    inputs: Sequence[Facts]
    attrs: Any  # the NodeDef's map. A SavedModel leaves out those that have their default.

    def attr(self, key: str, member: str, default: Any = None) -> Any:
        """Return one member of an attr's value, such as `i` or `list`.

        Raise NotKnownError if the attr is absent and has no default, or is a placeholder, as it can be in a generic
        function.
        """
        if key not in self.attrs:
            if default is None:
                raise NotKnownError
            return default
        value = self.attrs[key]
        if value.WhichOneof("value") != member:
            raise NotKnownError
        return getattr(value, member)

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.attr(key, "i", default))

    def num_outputs(self, key: str) -> int:
        if not 0 < (count := self.integer(key)) <= _MAX_OUTPUTS:
            raise NotKnownError
        return count

    def flag(self, key: str) -> bool:
        return bool(self.attr(key, "b", False))

    def text(self, key: str, default: bytes | None = None) -> str:
        return str(self.attr(key, "s", default).decode())

    def integers(self, key: str) -> list[int]:
        return list(self.attr(key, "list").i) if key in self.attrs else []

    def shape(self, key: str) -> Numbers | None:
        return declared(self.attr(key, "shape"))


# Gives the facts of a node's first output, or of each. It may raise if the node's inputs do not suit its op.
Rule: TypeAlias = Callable[[FedNode], Facts | list[Facts]]


def axis_in(rank: int, axis: int) -> int:
    """Return an axis counted from the front. Raise IndexError if the rank has no such axis."""
    return range(rank)[axis]


def by_op(rules: dict[str, Rule]) -> dict[str, Rule]:
    """Return the rules by single op, given them under lists of ops with spaces between."""
    return {op: rule for ops, rule in rules.items() for op in ops.split()}
