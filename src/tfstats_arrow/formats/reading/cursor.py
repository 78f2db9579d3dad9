"""Records how far a growing file has been read."""

from dataclasses import dataclass, field, replace

from tfstats_arrow.formats.format import State


@dataclass(frozen=True)
class Cursor:
    """An offset in a file that grows, with the state that the readers need to go on from there."""

    kind: str
    source_id: int
    offset: int = 0
    state: State = field(default_factory=dict)

    def continued_by(self, later: "Cursor") -> "Cursor":
        """Return `later`, with this cursor's state merged into it.

        A worker may have reached `later` without knowing all the content that was stored before this cursor.
        """
        stored = {name: self._stored(name) | ids for name, ids in later.state.items() if isinstance(ids, dict)}
        return replace(later, state=self.state | later.state | stored)

    def bears_out(self, guess: "Cursor", end: "Cursor") -> bool:
        """Return True if reading from `guess` to `end` gave the same rows as this cursor's state would have."""
        for name, known in self.state.items():
            if isinstance(known, list) and known != guess.state.get(name, []):
                return False
            if isinstance(known, dict) and known.keys() & (end._stored(name).keys() - guess._stored(name).keys()):
                return False
        return guess.source_id == self.source_id

    def _stored(self, name: str) -> dict[str, int]:
        """Return the ids of the content that is stored once, from the state of this name."""
        ids = self.state.get(name)
        return ids if isinstance(ids, dict) else {}
