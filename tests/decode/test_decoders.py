"""The three decoders, held against each other and against the protobuf runtime."""

import sys
import threading

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA
from wire_strategies import damaged, encodings, tagged, varint

import tfstats_arrow as tfs
from tfstats_arrow import decode
from tfstats_arrow.decode.plan import CODED, Type, fields_of, plan_for
from tfstats_arrow.decode.pool import descriptor_of, is_repeated
from tfstats_arrow.decode.runtime import RuntimeDecoder
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.traces import step_stats
from tfstats_arrow.formats.xspace import batches

NativeDecoder = pytest.importorskip("tfstats_arrow.decode.native", exc_type=ImportError).NativeDecoder
WHOLE = ["StepStats", "CostGraphDef", "XSpace", "XLine"]
PLANS = {name: plan_for(descriptor_of(name)) for name in WHOLE}
PLANS["NodeDef"] = plan_for(descriptor_of("NodeDef"), opaque=["AttrValue", "FullTypeDef"])
PLANS["RunMetadata"] = plan_for(descriptor_of("RunMetadata"), opaque=["StepStats"], skipped=["GraphDef"])


class GeneralDecoder(NativeDecoder):
    may_expect = False


def as_trees(plan, rows, table=0):
    """The columns, put back together as nested dictionaries."""
    prefix = plan[table].path

    def column(index):
        slot = plan[index]
        field = slot.path.removeprefix(prefix).lstrip(".")
        if slot.repeated and index != table:
            entries = rows.entries(field)
            inner = as_trees(plan, entries, index)
            return [inner[a:b] for a, b in zip(entries.offsets[:-1], entries.offsets[1:], strict=True)]
        if slot.type is Type.MESSAGE:
            fields = {inner.path.rpartition(".")[2]: column(at) for at, inner in fields_of(plan, index)}
            present = np.ones(len(rows), bool) if slot.repeated else rows[field]
            return [{k: v[row] for k, v in fields.items()} if here else None for row, here in enumerate(present)]
        values = rows.text(field).to_pylist() if slot.type in CODED else rows[field].tolist()
        values = ["nan" if value != value else value for value in values]
        if slot.oneof >= 0:
            return [(bool(chosen), value) for chosen, value in zip(rows.chose(field), values, strict=True)]
        return values

    return column(table)


def runtime_tree(message):
    def scalar(field, value):
        if field.message_type:
            return runtime_tree(value)
        return "nan" if value != value else value - 2**64 if isinstance(value, int) and value >= 2**63 else value

    tree = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            tree[field.name] = {key: scalar(field.message_type.fields[1], value[key]) for key in value}
        elif is_repeated(field):
            tree[field.name] = [scalar(field, entry) for entry in value]
        elif field.containing_oneof:
            tree[field.name] = message.HasField(field.name), scalar(field, value)
        else:
            tree[field.name] = scalar(field, value) if not field.message_type or message.HasField(field.name) else None
    return tree


def assert_same(ours, theirs, lenient_maps):
    if isinstance(theirs, dict) and isinstance(ours, list):  # a map
        ours = {entry["key"]: entry["value"] for entry in ours}
        if not lenient_maps:
            assert ours.keys() == theirs.keys()
            for key in theirs:
                if ours[key] is not None:  # the runtime makes up an empty message for a missing value
                    assert_same(ours[key], theirs[key], lenient_maps)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key], lenient_maps)
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, lenient_maps)
    else:
        assert ours == theirs


def decoded(decoder, plan, batch):
    outcomes = []
    for data in batch:
        try:
            outcomes.append(decoder.append(data))
        except MalformedError:
            outcomes.append(None)
    return outcomes, as_trees(plan, decoder.drain())


def check(name, batch):
    plan = PLANS[name]
    native = NativeDecoder(plan)
    outcomes, trees = decoded(native, plan, batch)
    assert (outcomes, trees) == decoded(RuntimeDecoder(plan), plan, batch)
    assert (outcomes, trees) == decoded(GeneralDecoder(plan), plan, batch)
    assert decoded(native, plan, batch[::-1]) == (outcomes[::-1], trees[::-1]), "a drained decoder starts afresh"
    if name in WHOLE:
        for data, had_unknown in zip(batch, outcomes, strict=True):
            if had_unknown is None:
                with pytest.raises(DecodeError):
                    getattr(tfs.messages, name).FromString(data)
            else:
                yield trees.pop(0), runtime_tree(getattr(tfs.messages, name).FromString(data)), had_unknown


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
@settings(max_examples=60)
@given(data=st.data())
def test_valid_messages(name, data):
    batch = data.draw(st.lists(encodings(descriptor_of(name), 7 if name in WHOLE else 3), min_size=1, max_size=2))
    compared = list(check(name, batch))
    assert len(compared) == len(batch) * (name in WHOLE)
    for ours, theirs, _ in compared:
        assert_same(ours, theirs, lenient_maps=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
@settings(max_examples=60)
@given(data=st.data())
def test_damaged_messages_between_sound_ones(name, data):
    sound = data.draw(encodings(descriptor_of(name), 7 if name in WHOLE else 3))
    hurt = data.draw(st.lists(damaged(st.just(sound)), min_size=4, max_size=8))
    for ours, theirs, had_unknown in check(name, [sound, *hurt, sound]):
        assert_same(ours, theirs, lenient_maps=had_unknown)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["StepStats", "XLine"])
@settings(max_examples=60)
@given(data=st.data())
def test_fields_in_the_order_that_writers_use(name, data):
    """The strategy shuffles them, which a schema's own loop would mostly leave to the general one."""
    shuffled = data.draw(encodings(descriptor_of(name)))
    ordered = getattr(tfs.messages, name).FromString(shuffled).SerializeToString()
    hurt = data.draw(st.lists(damaged(st.just(ordered)), min_size=2, max_size=4))
    for ours, theirs, had_unknown in check(name, [ordered, *hurt, ordered + shuffled]):
        assert_same(ours, theirs, lenient_maps=had_unknown)


@pytest.mark.parametrize("bits", range(1, 65))
def test_numbers_of_every_length(bits):
    number = (2**bits - 1) ^ (0x2A54A952A54A952A >> (65 - bits))
    # With more bytes after it, a long number is read as one word.
    node = tagged(2, 0, varint(number)) + tagged(8, 2, b"a long label") + tagged(17, 0, varint(number))
    ((ours, theirs, _),) = check("StepStats", [tagged(1, 2, tagged(2, 2, node))])
    assert_same(ours, theirs, lenient_maps=False)


def test_traces_and_profiles_have_loops_of_their_own():
    layouts = pytest.importorskip("protos.layouts")
    assert layouts.SHIPPED.read_text() == layouts.header(), "run `make generate`"
    plans = [step_stats.PLAN, batches.LINE_PLAN, PLANS["CostGraphDef"]]
    assert [NativeDecoder(plan)._core.expects() for plan in plans] == [True, True, False]
    assert not GeneralDecoder(step_stats.PLAN)._core.expects()


@pytest.mark.slow
@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_recording(data):
    recorded = tfs.messages.RunMetadata.FromString((DATA / "traces/mlp_tf115.run_metadata.pb").read_bytes())
    hurt = data.draw(damaged(st.just(recorded.step_stats.SerializeToString())))
    for ours, theirs, had_unknown in check("StepStats", [hurt]):
        assert_same(ours, theirs, lenient_maps=had_unknown)


@pytest.mark.parametrize(
    "text", [b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82", b"abcdefgh\x80", b"\xe0\x9f\xbf"]
)
@pytest.mark.parametrize("decoder", [NativeDecoder, RuntimeDecoder])
def test_a_string_must_be_utf8(decoder, text):
    with pytest.raises(MalformedError):
        decoder(PLANS["StepStats"]).append(tagged(1, 2, tagged(1, 2, text)))


@pytest.mark.parametrize("decoder", [NativeDecoder, RuntimeDecoder])
def test_deep_nesting_is_refused(decoder):
    with pytest.raises(MalformedError):
        decoder(PLANS["StepStats"]).append(tagged(9, 3, b"") * 100_000 + tagged(9, 4, b"") * 100_000)


@pytest.mark.slow
def test_columns_grow_and_a_drained_batch_stays_as_it_was():
    """A column may be written on every row, first on a late one, or last on an early one."""

    def step(count):
        nodes = [{"all_start_micros": row + 1} for row in range(count)]
        nodes[0]["thread_id"], nodes[-1]["scheduled_nanos"] = 7, 9
        return tfs.messages.StepStats(dev_stats=[{"node_stats": nodes}]).SerializeToString()

    decoder, batches = NativeDecoder(PLANS["StepStats"]), {}
    for count in (2, 50_000, 3, 200_000, 199_999):
        decoder.append(step(count))
        with pytest.raises(MalformedError):
            decoder.append(step(20_000) + b"\x0a\x05")
        batches[count] = decoder.drain().entries("dev_stats").entries("node_stats")
    for count, nodes in batches.items():
        assert nodes["all_start_micros"].tolist() == list(range(1, count + 1))
        assert nodes["thread_id"].tolist() == [7] + [0] * (count - 1)
        assert nodes["scheduled_nanos"].tolist() == [0] * (count - 1) + [9]


def test_the_native_decoder_says_where():
    with pytest.raises(MalformedError) as raised:
        NativeDecoder(PLANS["StepStats"]).append(tagged(1, 2, tagged(1, 2, b"\xff")))
    assert (raised.value.cause, raised.value.offset) == ("a string is not UTF-8", 4)


def test_other_threads_run_while_the_native_decoder_does():
    message = tagged(1, 2, tagged(2, 2, tagged(2, 0, b"\x01")) * 1000) * 3000
    decoder, seen, go = NativeDecoder(PLANS["StepStats"]), [], threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), seen.append("other")))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # a thread now runs only if this one lets go of the lock
    try:
        other.start()
        go.set()
        for _ in range(50):
            if not seen:
                decoder.append(message)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.slow
def test_both_decoders_give_the_same_tables(monkeypatch):
    inputs = [DATA / "traces", DATA / "logs/cnn_baseline"]
    assert decode.best_decoder() is NativeDecoder
    native = tfs.read(inputs)
    monkeypatch.setitem(sys.modules, "tfstats_arrow.decode.native", None)
    assert decode.best_decoder() is RuntimeDecoder
    python = tfs.read(inputs)
    for name in TABLES:
        assert getattr(native, name).to_pylist() == getattr(python, name).to_pylist(), name
