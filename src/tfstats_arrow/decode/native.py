"""The C++ decoder. Importing this fails where the package was built without a compiler."""

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode import _core
from tfstats_arrow.decode.columns import Decoded, Rows, Vector
from tfstats_arrow.decode.plan import CODED, Plan, Type
from tfstats_arrow.errors import MalformedError


class NativeDecoder:
    name = "native"
    may_expect = True  # tests turn this off, to compare a schema's specialised loop with the general one

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        slots = [(s.parent, s.number, int(s.type), s.repeated, s.oneof) for s in plan]
        self._core = _core.CoreDecoder(slots, self.may_expect)

    def append(self, message: bytes | memoryview) -> bool:
        try:
            return self._core.append(message)
        except ValueError as error:
            raise MalformedError(*error.args) from None

    def append_records(self, records: memoryview) -> list[int]:
        return self._core.append_records(records)

    def drain(self) -> Rows:
        drained = self._core.drain()
        # Columns that no message wrote share one block of zeros, whose pages are never touched.
        zeros = np.zeros(max(rows for rows, *_ in drained), np.int64)
        zeros.flags.writeable = False

        def vector(buffer: pa.Buffer | None, dtype: str, rows: int) -> Vector:
            return np.frombuffer(zeros.data if buffer is None else buffer, dtype, rows)

        slots = {}
        for slot, (rows, values, counts, offsets, text) in zip(self._plan, drained, strict=True):
            dictionary = None
            if offsets is not None and slot.type in CODED:
                arrow_type = pa.string() if slot.type is Type.STRING else pa.binary()
                dictionary = pa.Array.from_buffers(arrow_type, offsets.size // 4 - 1, [None, offsets, text])
            parent_rows = drained[slot.parent][0]
            slots[slot.path] = Decoded(vector(values, slot.dtype, rows), vector(counts, "i4", parent_rows), dictionary)
        return Rows(slots)
