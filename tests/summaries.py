"""Builders of summaries, as each framework writes them."""

import struct

import pytest
from support import record

import tfstats_arrow as tfs
from tfstats_arrow.decode.framing import masked_crc

SECONDS = 1_700_000_000


def logged(step, *values, seconds=0):
    event = tfs.messages.Event(wall_time=SECONDS + seconds, step=step, summary={"value": values})
    return record(event.SerializeToString(), masked_crc)


def start_mark(step, seconds=0):
    """What `purge_step` writes."""
    event = tfs.messages.Event(wall_time=SECONDS + seconds, step=step, session_log={"status": "START"})
    return record(event.SerializeToString(), masked_crc)


def simple(tag, number):
    return {"tag": tag, "simple_value": number}


def tensor(tag, plugin, dtype=tfs.messages.DT_FLOAT, shape=(), **content):
    found = {"tag": tag, "tensor": {"dtype": dtype, "tensor_shape": {"dim": [{"size": n} for n in shape]}, **content}}
    return found | {"metadata": {"plugin_data": {"plugin_name": plugin}}} if plugin else found


def tf2_scalar(tag, number, plugin="scalars"):
    return tensor(tag, plugin, tensor_content=struct.pack("<f", number))


def curve(tag, steps, number=float, seconds=0):
    """A record for each step. `number` gives its value."""
    return b"".join(logged(step, simple(tag, number(step)), seconds=seconds) for step in steps)


def hparams(seconds=0, **values):
    """From TensorBoard's own writer."""
    summary_v2 = pytest.importorskip("tensorboard.plugins.hparams.summary_v2")
    summary = tfs.messages.Summary.FromString(summary_v2.hparams_pb(values).SerializeToString())
    return logged(0, *summary.value, seconds=seconds)
