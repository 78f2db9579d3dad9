"""Runs for the tests of the report."""

import base64
import gzip
import json
import math

from summaries import hparams, logged, simple
from support import CPU, EPOCH_US, event, op, step, trace_event, write

import tfstats_arrow as tfs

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


def write_sweep(folder):
    """36 trials of 6 tags. The loss ends at 1 + number / 10, so trial_0 is the best. trial_35 has the largest lr, and
    the fewest layers. trial_7 blows up, and in trial_9 the last of the tags goes NaN."""
    for number in range(36):
        lines = {
            "loss": lambda step, n=number: 10.0**step if n == 7 and step > 20 else 1 + n / 10 + 3 / (1 + step),
            **{f"metric/{name}": lambda step, n=number: step % 7 + n for name in "abcd"},
            "zz/weights": lambda step, n=number: math.nan if n == 9 and step > 15 else step,
        }
        records = (logged(s, *(simple(tag, of(s)) for tag, of in lines.items()), seconds=s) for s in range(30))
        settings = hparams(lr=2e-5 * 1.3**number, num_layers=40 - number, log_dir=f"/home/someone/runs/{number}")
        write(folder / f"trial_{number}/events.out.tfevents.1", event(file_version="brain.Event:2"), settings, *records)
    return folder


def write_restart(folder):
    """A job whose loss rises from step 50 to 79, and a second one that goes on from step 50."""
    for job, steps in enumerate((range(80), range(50, 120))):
        loss = [5 / (1 + step / 10) + (job == 0) * max(step - 50, 0) / 10 for step in steps]
        records = (logged(s, simple("loss", y), seconds=1000 * job + s) for s, y in zip(steps, loss, strict=True))
        write(folder / f"events.out.tfevents.{job}", event(file_version="brain.Event:2"), *records)
    return folder


def unpacked(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def write_long_steps(folder):
    """Three steps of 3,000 ops in turn, 10 us each. The op number 1500 takes 5 us, and in the last step 9."""

    def ops(number):
        times = {1500: 9 if number == 2 else 5, 2999: 10 + number}
        at = 100_000 * number
        return [op(f"net/block{n // 100}/n{n}", "Add", at + 10 * n, times.get(n, 10)) for n in range(3000)]

    return write(folder / "events", *(trace_event(n, step((CPU, ops(n)))) for n in range(3))).parent


def report_of(inputs, folder=None, baseline=None):
    path = (folder or inputs.parent) / "report.html"
    tfs.read(inputs).to_html(path, baseline=baseline and tfs.read(baseline))
    return path
