"""Works out when each buffer of a program holds memory, and the peak, as XProf's memory viewer does."""

import numpy as np
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.hlo.module import Module, rows_with
from tfstats_arrow.formats.hlo.shapes import Shape, shape_columns
from tfstats_arrow.formats.rows.arrays import Maybe, spread
from tfstats_arrow.formats.rows.groups import climb
from tfstats_arrow.formats.rows.output import Values
from tfstats_arrow.schema.table import NAME

_FREE, _SHARE_WITH = 1, 2  # kinds of event in a heap trace; the other allocates
_ROLES = {  # the first flag that is set decides
    "is_thread_local": "thread_local",
    "is_entry_computation_parameter": "parameter",
    "is_constant": "constant",
    "maybe_live_out": "output",
}
_THREAD_LOCAL, _TEMPORARY, _UNPLACED = 0, len(_ROLES), len(_ROLES) + 1
_NEVER = -1


class Buffers:
    """The logical buffers of one program. The constructor raises MalformedError if they do not fit together."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._rows = rows = module.proto.entries("buffer_assignment.logical_buffers")
        allocations = module.proto.entries("buffer_assignment.buffer_allocations")
        self.size = rows["size"]
        if any((sizes < 0).any() or sizes.sum(dtype=float) >= 2**62 for sizes in (self.size, allocations["size"])):
            raise MalformedError("their sizes are impossible")
        assigned = allocations.entries("assigned")
        allocation = np.full(len(rows), -1)
        allocation[self._rows_of(assigned["logical_buffer_id"])] = assigned.parent
        role = np.select([allocations[flag] for flag in _ROLES], list(range(len(_ROLES))), _TEMPORARY)
        counts = (allocations["color"] == 0) & (role != _THREAD_LOCAL)
        self._role = np.append(role, _UNPLACED)[allocation]
        self._space = np.where(allocation >= 0, np.append(allocations["color"], 0)[allocation], rows["color"])
        self.reserved = int(allocations["size"][counts].sum())

        self._held = np.zeros(len(rows), np.int64)
        self._allocated, self._freed = np.full(len(rows), _NEVER), np.full(len(rows), _NEVER)
        peak_position, traced = self._replay(np.append(counts & (role == _TEMPORARY), False)[allocation])

        # A program from JAX's persistent cache has lost its trace, so nothing tells which temporaries are live when.
        counts[allocation[traced]] = False
        is_pool = counts & (role == _TEMPORARY) & (assigned.counts > 1)
        self.untraced_bytes = int(allocations["size"][is_pool].sum())
        counts &= ~is_pool

        # Any other allocation is held throughout. Its largest buffer stands for it: an argument, a result, or the last.
        members = np.flatnonzero(np.append(counts, False)[allocation])
        self.instruction = self._instructions()
        is_argument = np.append(module.has_opcode("parameter") & (module.computation == module.entry), False)
        made_by, root = self.instruction[members], module.root[module.entry]
        is_result = np.isin(made_by, module.operands.of(root) if module.has_opcode("tuple")[root] else root)
        members = members[np.lexsort((rows["id"][members], is_result, is_argument[made_by], self.size[members]))]
        largest = np.full(len(allocations), -1)
        largest[allocation[members]] = members
        self._held[largest[largest >= 0]], self._allocated[largest[largest >= 0]] = allocations["size"][largest >= 0], 0

        is_freed = (self._freed != _NEVER) & (self._freed <= peak_position)
        self._is_live = (self._allocated != _NEVER) & (self._allocated <= peak_position) & ~is_freed
        self.peak = int(self._held[self._is_live].sum()) + self.untraced_bytes

    def __len__(self) -> int:
        return len(self.size)

    def columns(self) -> dict[str, Values]:
        holds, (shapes, codes) = self._allocated != _NEVER, self._shapes()
        padding = (
            self.size - np.array([shape.size if shape and not shape.is_tuple else np.nan for shape in shapes])[codes]
        )
        return {
            "role": spread([*_ROLES.values(), "temporary", None], self._role, NAME),
            **shape_columns(shapes, codes),
            "size_bytes": self.size,
            "memory_space": self._space,
            "held_bytes": Maybe(self._held, holds),
            "allocated_position": Maybe(self._allocated, holds),
            "freed_position": Maybe(self._freed, self._freed != _NEVER),
            "is_live_at_peak": self._is_live,
            "padding_bytes": Maybe(np.where(padding >= 0, padding, 0).astype(np.int64), padding >= 0),
        }

    def _rows_of(self, ids: Vector) -> Vector:
        rows = rows_with(self._rows["id"], ids)
        if (rows < 0).any():
            raise MalformedError("a buffer is used that is not defined")
        return rows

    def _replay(self, is_temporary: Vector) -> tuple[int, Vector]:
        """Replay the heap traces of the device's temporaries. Return the peak's position, and the buffers traced.

        A trace is chosen by its buffers, since the allocation that it names is often wrong.
        """
        events = self._module.proto.entries("buffer_assignment.heap_simulator_traces").entries("events")
        buffer = rows_with(self._rows["id"], events["buffer_id"])
        chosen = np.flatnonzero(np.append(is_temporary, False)[buffer])
        if not len(chosen):
            return 0, chosen
        buffer, action = buffer[chosen], events["kind"][chosen]
        shares, is_shared = np.full(len(self), -1), action == _SHARE_WITH
        shares[buffer[is_shared]] = self._rows_of(events["share_with_canonical_id"][chosen[is_shared]])
        memory = climb(shares, shares < 0)[buffer]

        # Memory is taken when its first user comes, and given back when its last one goes.
        order = np.argsort(memory, kind="stable")
        change = np.where(action[order] == _FREE, -1, 1)
        users = np.cumsum(change)
        starts = np.flatnonzero(np.diff(memory[order], prepend=-1))
        users -= np.repeat((users - change)[starts], np.diff(starts, append=len(order)))
        if (users < 0).any():
            raise MalformedError("a buffer is freed before it is allocated")
        is_taken, is_given_back = (change == 1) & (users == 1), users == 0
        taken, given_back = order[is_taken], order[is_given_back]
        if np.bincount(buffer[taken]).max() > 1:
            raise MalformedError("a buffer is allocated twice")
        self._held[buffer[taken]], self._allocated[buffer[taken]] = self.size[memory[taken]], taken + 1
        self._freed[buffer[taken[np.cumsum(is_taken)[is_given_back] - 1]]] = given_back + 1

        delta = np.zeros(len(buffer), np.int64)
        delta[taken], delta[given_back] = self.size[memory[taken]], -self.size[memory[given_back]]
        return int(np.argmax(np.cumsum(delta))) + 1, buffer

    def _instructions(self) -> Vector:
        """Return the row of the instruction that gives each buffer, or -1. Older programs name it in place of an id."""
        rows, instructions = self._rows, self._module.rows
        found = rows_with(instructions["id"], rows["defined_at.instruction_id"])
        if len(named := np.flatnonzero(rows["defined_at.instruction_name"])):
            names = rows.text("defined_at.instruction_name").take(named).dictionary_decode()
            found[named] = pc.index_in(names, instructions.text("name").dictionary_decode()).fill_null(-1).to_numpy()
        return found

    def _shapes(self) -> tuple[list[Shape | None], Vector]:
        """Return a list of shapes, and the index of each buffer's shape in it."""
        shapes: list[Shape | None] = [*self._module.shapes, None]
        codes = np.append(self._module.shape, np.int64(len(shapes) - 1))[self.instruction]
        path = self._rows.entries("defined_at.shape_index")
        for row in np.flatnonzero(path.counts).tolist():  # a member of a tuple
            shape = shapes[codes[row]]
            for place in path[""][path.offsets[row] : path.offsets[row + 1]].tolist():
                shape = shape.members[place] if shape and 0 <= place < len(shape.members) else None
            codes[row] = len(shapes)
            shapes.append(shape)
        return shapes, codes
