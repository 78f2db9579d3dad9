"""A place in a file that grows."""

from dataclasses import dataclass, field, replace

from tfstats_arrow.formats.format import State


@dataclass(frozen=True)
class Cursor:
    """With all that the readers have to know to go on from it."""

    kind: str
    source_id: int
    offset: int = 0
    state: State = field(default_factory=dict)

    def continued_by(self, later: "Cursor") -> "Cursor":
        """`later` may have been reached without knowing all the content that was stored before this place."""
        stored = {name: self._stored(name) | ids for name, ids in later.state.items() if isinstance(ids, dict)}
        return replace(later, state=self.state | later.state | stored)

    def bears_out(self, guess: "Cursor", end: "Cursor") -> bool:
        """Whether reading from `guess` to `end` gave the rows that it would have given with this cursor's state."""
        for name, known in self.state.items():
            if isinstance(known, list) and known != guess.state.get(name, []):
                return False
            if isinstance(known, dict) and known.keys() & (end._stored(name).keys() - guess._stored(name).keys()):
                return False
        return guess.source_id == self.source_id

    def _stored(self, name: str) -> dict[str, int]:
        ids = self.state.get(name)
        return ids if isinstance(ids, dict) else {}
