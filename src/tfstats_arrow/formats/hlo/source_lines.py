"""Finds the line of Python that each instruction came from."""

import re

import numpy as np

from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.formats.hlo.costs import Costs
from tfstats_arrow.formats.hlo.module import Module
from tfstats_arrow.formats.hlo.opcodes import COLLECTIVES, ENDS
from tfstats_arrow.formats.rows.arrays import Vocabulary, nonzero
from tfstats_arrow.formats.rows.groups import climb
from tfstats_arrow.formats.rows.output import Values

LIBRARY_FILES = r"(site|dist)-packages[/\\]|/lib/python\d[\d.]*/|(^|/)third_party/py/|^<(frozen|embedded) "
_NO_KEY = np.iinfo(np.int64).max
_FARTHEST_USE = 8  # instructions from a collective to one that has a line
_TENSORFLOWS_OWN = re.compile(r"tensorflow[/\\]python[/\\]framework[/\\]ops\.py$")  # TensorFlow gives this for every op


class SourceLines:
    """The file, line and function of each instruction, in the user's code and at the top of its call stack."""

    def __init__(self, module: Module, costs: Costs) -> None:
        index, rows = "hlo_module.stack_frame_index.", module.rows
        locations, frames = (module.proto.entries(index + field) for field in ("file_locations", "stack_frames"))
        self._files, self._functions = files, functions = Vocabulary(), Vocabulary()

        # These columns are indexed by a frame's id, and 0 stands for no frame.
        location = np.append(np.int64(0), frames["file_location_id"])
        file_codes = _codes(module.proto.entries(index + "file_names"), files)
        file = _by_id(_by_id(file_codes, locations["file_name_id"]), location)
        function_codes = _codes(module.proto.entries(index + "function_names"), functions)
        function = _by_id(_by_id(function_codes, locations["function_name_id"]), location)
        line = _by_id(locations["line"], location)
        is_users = np.array([bool(name) and not re.search(LIBRARY_FILES, name) for name in files.words()])[file]
        numbers = np.arange(len(location))
        outer = climb(_by_id(numbers[1:], np.append(np.int64(0), frames["parent_frame_id"])), is_users)
        shown = np.where(is_users[outer], outer, numbers)

        # Older programs have no stack, and give only its innermost frame.
        written = [None if _TENSORFLOWS_OWN.search(name) else name for name in module.words("metadata.source_file")]
        own_file = files.encode(written)[rows["metadata.source_file"]]
        own_line = np.where(own_file != 0, rows["metadata.source_line"], 0)

        frame = _by_id(numbers[1:], rows["metadata.stack_frame_id"])
        donor = _line_donors(
            module,
            costs,
            (file[frame] != 0) | (own_file != 0),
            np.where(file[frame] != 0, line[shown[frame]], own_line),
        )
        frame, own_file, own_line = frame[donor], own_file[donor], own_line[donor]
        has_stack, self._function = file[frame] != 0, function[shown[frame]]
        self._file, self._innermost_file = (np.where(has_stack, file[each], own_file) for each in (shown[frame], frame))
        self._line, self._innermost_line = (np.where(has_stack, line[each], own_line) for each in (shown[frame], frame))

    def columns(self, rows: Vector | slice = slice(None)) -> dict[str, Values]:
        return {
            "source_file": self._files.column(self._file[rows]),
            "source_line": nonzero(self._line[rows]),
            "source_function": self._functions.column(self._function[rows]),
        }

    def innermost_columns(self) -> dict[str, Values]:
        return {
            "innermost_file": self._files.column(self._innermost_file),
            "innermost_line": nonzero(self._innermost_line),
        }


def _codes(names: Rows, vocabulary: Vocabulary) -> Vector:
    return vocabulary.encode(names.text().to_pylist())


def _by_id(values: Vector, ids: Vector) -> Vector:
    """Return the values with these ids, which count from 1. An id that is out of range gives 0."""
    found: Vector = np.append(np.int64(0), values).take(np.where((ids > 0) & (ids <= len(values)), ids, 0))
    return found


def _line_donors(module: Module, costs: Costs, has_line: Vector, lines: Vector) -> Vector:
    """Return, for each instruction, the instruction whose source line it gets.

    A fusion has that of a product which does most of its operations. Else it keeps its own, or if it has none, takes
    that of the member with the most operations. A collective without one, as of an argument, takes the lowest line of
    its nearest users, which does not depend on the order in which a text or a proto lists them.
    """
    donor, has_line, is_fusion = np.arange(len(module)), has_line.copy(), module.has_opcode("fusion")
    flops = costs.flops.each
    for rows in module.levels[:0:-1]:
        fusion = module.caller[module.computation[rows]]
        # An unknown count is NaN, and then the product is taken to dominate.
        dominates = costs.is_product[rows] & ~(2 * flops[rows] < flops[fusion])
        may_donate = is_fusion[fusion] & has_line[rows] & (dominates | ~has_line[fusion])
        members, fusion = rows[may_donate], fusion[may_donate]
        order = np.lexsort((flops[members], dominates[may_donate]))  # the last assignment stays
        donor[fusion[order]], has_line[fusion] = donor[members[order]], True
    lacking = module.with_opcode(*COLLECTIVES, *ENDS, "async-start")
    if len(lacking := lacking[~has_line[lacking]]):
        outer, operands = module.outermost("fusion", "async-start"), module.operands
        # A line comes first in a key, and its donor second. Members pass on the key of what they are in.
        keys = np.where(has_line, lines[donor].astype(np.int64) << 32 | donor, _NO_KEY)
        users = np.where(outer[operands.target] == operands.target, operands.owner, operands.target)
        for _ in range(_FARTHEST_USE):
            offered = keys[outer]
            np.minimum.at(offered, operands.target, keys[users])
            keys = np.where(keys == _NO_KEY, offered, keys)
        lacking = lacking[keys[lacking] != _NO_KEY]
        donor[lacking] = keys[lacking] & 0xFFFFFFFF
    return donor
