"""Represents and combines what is known of a tensor before the graph runs."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

MAX_VALUES = 64  # values are followed because they become shapes, so longer tensors are of no use


class NotKnownError(Exception):
    """A rule needs a fact that the graph does not give."""


class Unknown:
    """A number that is not known. Any arithmetic with it gives an unknown number too."""

    def _absorb(self, other: object) -> Self:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb


UNKNOWN = Unknown()
Number: TypeAlias = int | Unknown
Numbers: TypeAlias = tuple[Number, ...]


class Facts(NamedTuple):
    """A tensor's shape and values, as far as they are known. Its methods raise NotKnownError for what is not."""

    shape: Numbers | None = None  # None if even the rank is unknown
    values: Numbers | None = None  # of a small tensor of integers, flattened
    held: Numbers | None = None  # behind a handle: a variable's shape, or that of a TensorList once stacked

    def dims(self) -> Numbers:
        return required(self.shape)

    def numbers(self) -> Numbers:
        """Return the values. For a short vector whose values are unknown, return an UNKNOWN for each."""
        if self.values is not None:
            return self.values
        match self.shape:
            case ():
                return (UNKNOWN,)
            case (int(length),) if length <= MAX_VALUES:
                return (UNKNOWN,) * length
        raise NotKnownError

    def integers(self) -> list[int]:
        return [certain(number) for number in required(self.values)]

    def integer(self) -> int:
        (number,) = self.integers()
        return number

    def as_shape(self) -> Numbers:
        """Return the shape that this tensor's values spell out. A scalar, -1, stands for an unknown rank."""
        if self.shape == ():
            raise NotKnownError
        return sizes(self.numbers())


NOTHING = Facts()


def required(numbers: Numbers | None) -> Numbers:
    if numbers is None:
        raise NotKnownError
    return numbers


def certain(number: Number) -> int:
    if isinstance(number, Unknown):
        raise NotKnownError
    return number


def product(numbers: Iterable[Number]) -> Number:
    result: Number = 1
    for number in numbers:
        result *= number
    return result


def sizes(numbers: Iterable[Number]) -> Numbers:
    """Return the numbers, with UNKNOWN for each that cannot be the size of a dimension."""
    return tuple([size if isinstance(size, int) and 0 <= size < 2**63 else UNKNOWN for size in numbers])


def declared(shape_proto: Any) -> Numbers | None:
    """Return the sizes in a TensorShapeProto, or None if its rank is unknown."""
    return None if shape_proto.unknown_rank else sizes([dim.size for dim in shape_proto.dim])


def shaped(shape: Iterable[Number], values: Iterable[Number] | None = None) -> Facts:
    """Return the facts of a computed shape and values, less those that no real tensor could have."""
    dims = sizes(shape)
    if len(dims) > MAX_VALUES:
        return NOTHING
    kept = None if values is None else tuple(values)
    if kept is None or len(kept) > MAX_VALUES or len(kept) != product(dims):
        return Facts(dims)
    # A larger value may have wrapped around in an int32.
    return Facts(dims, tuple([value if isinstance(value, int) and abs(value) < 2**31 else UNKNOWN for value in kept]))


def common(first: Numbers | None, second: Numbers | None) -> Numbers | None:
    """Return the numbers on which two alternatives agree, and UNKNOWN for the rest, or None if their lengths differ."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple([one if one == other else UNKNOWN for one, other in zip(first, second, strict=True)])


def either(first: Facts, second: Facts) -> Facts:
    """Return what is known of a tensor that can be either of two, as after a branch."""
    return first if first == second else Facts(*map(common, first, second))


def filled_in(first: Numbers | None, second: Numbers | None) -> Numbers | None:
    """Fill the unknown parts of one shape from a second account of it. Where they differ, the first holds."""
    if first is None:
        return second
    if second is None or len(first) != len(second) or UNKNOWN not in first:
        return first
    return tuple([other if one is UNKNOWN else one for one, other in zip(first, second, strict=True)])


def combined(recorded: Facts, inferred: Facts) -> Facts:
    """Merge the recorded and the inferred facts of a tensor. Where they differ, the graph's own record holds."""
    shape = filled_in(recorded.shape, inferred.shape)
    values = inferred.values if shape == inferred.shape else None
    return Facts(shape, values, filled_in(recorded.held, inferred.held))


def broadcast(first: Numbers, second: Numbers) -> Numbers:
    rank = max(len(first), len(second))
    pairs = zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True)
    return tuple([_broadcast_size(one, other) for one, other in pairs])


def _broadcast_size(one: Number, other: Number) -> Number:
    if one == 1 or one == other:
        return other
    if other == 1 or other is UNKNOWN:
        return one
    if one is UNKNOWN:
        return other
    raise NotKnownError  # the op would fail
