"""Runs for the tests of the report."""

from support import CPU, EPOCH_US, event, op, step, trace_event, write

HOSTILE = "</script><img src=x onerror=alert(1)>"


def holding(size):
    records = [{"alloc_micros": EPOCH_US, "alloc_bytes": size}]
    return [{"allocator_name": HOSTILE, "total_bytes": size, "allocation_records": records}]


def write_run(folder, slow_us):
    """Twelve steps, in which the node with the hostile name takes about `slow_us`."""
    names = ["net/a", "net/constructor", "__proto__", "<!--<script>", "it's"]
    others = [op(name, "Add", slow_us + 100, 9, "net/a") for name in names]
    steps = [step((CPU, [op(HOSTILE, "MatMul", 0, slow_us + n, memory=holding(4096)), *others])) for n in range(12)]
    write(folder / "events.out.tfevents.1", event(file_version="brain.Event:2"), *map(trace_event, range(12), steps))
    return folder
