"""The stages of a tf.data pipeline. Times are in microseconds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rows
from timed_steps import in_us
from xspaces import ev, host, read

pytestmark = pytest.mark.slow

ROOT = "Iterator::Root"
STAGES = "SELECT sort, own_ns, waited_ns, is_bottleneck FROM input_stages"


def model(*stages, waits_us=100, step_us=110):
    """Return the events of one step that first waits in these nested stages, and then computes."""
    waits = [ev(name, 0, waits_us) for name in ("next:IteratorGetNext", ROOT)]
    return [ev("train", 0, step_us, step_num=0), *waits, *stages, ev("m:MatMul", waits_us, step_us - waits_us)]


def behind_a_prefetch(label, **times):
    producer = [ev(f"{ROOT}::Prefetch::Map", 0, 95, name=label), ev(f"{ROOT}::Prefetch::Map::Range", 0, 5)]
    return read(host(main=model(ev(f"{ROOT}::Prefetch", 0, times.get("waits_us", 100)), **times), ahead=producer))


def test_a_wait_is_followed_to_the_producer_on_another_thread():
    db = behind_a_prefetch("decode")
    assert in_us(db, STAGES) == [
        ("Root", 0, 0, False),
        ("Prefetch", 5, 5, False),
        ("Map", 90, 90, True),
        ("Range", 5, 5, False),
    ]
    assert rows(db, "SELECT depth, consumer FROM input_stages WHERE is_bottleneck") == [(2, f"{ROOT}::Prefetch")]
    (finding,) = db.findings().to_pylist()
    assert finding["text"].startswith("The stage decode (Map) keeps CPU:0 waiting for input for 91% of the time")
    assert finding["remedy"] == "Give it num_parallel_calls=tf.data.AUTOTUNE, or cache() its results."


@pytest.mark.parametrize(
    ("label", "name"), [("MapDataset:3", f"{ROOT}::Prefetch::Map"), ("fused(crop,BatchDatasetV2:4)", "crop (Map)")]
)
def test_tensorflows_own_labels_name_nothing(label, name):
    assert f"The stage {name} keeps" in behind_a_prefetch(label).findings()["text"][0].as_py()


def test_a_pipeline_that_keeps_up_has_no_bottleneck_and_no_finding():
    db = behind_a_prefetch("decode", waits_us=2)
    assert in_us(db, f"{STAGES} WHERE sort = 'Map' OR is_bottleneck") == [("Map", 90, 0, False)]
    assert not db.findings()


def test_a_busier_stage_that_a_prefetch_hides_is_not_blamed():
    stages = [ev(f"{ROOT}::Map", 0, 100), ev(f"{ROOT}::Map::Prefetch", 0, 1)]
    db = read(host(main=model(*stages), ahead=[ev(f"{ROOT}::Map::Prefetch::TFRecord", 0, 109)]))
    assert in_us(db, f"{STAGES} WHERE own_ns > 0") == [("Map", 99, 99, True), ("TFRecord", 109, 1, False)]
    assert "End the pipeline with prefetch()" in db.findings()["remedy"][0].as_py()


@pytest.mark.parametrize(("read_us", "blamed"), [(15, "ParallelMapV2"), (25, "TFRecord")])
def test_a_parallel_map_waits_for_later_elements_only_if_its_input_never_rests(read_us, blamed):
    """The model waits for element 0. Meanwhile elements 0 to 3 are read, one every 25 us, and then taken at once."""
    name = f"{ROOT}::ParallelMapV2"
    main = model(ev(name, 0, 100), ev("ParallelMapConsume", 99, 1, element_id=0))
    ahead = []
    for n in range(4):
        ahead += [ev("ParallelMapProduce", 25 * n, read_us, element_id=n), ev(f"{name}::TFRecord", 25 * n, read_us)]
        main += [ev(name, 101 + n, 1), ev("ParallelMapConsume", 101 + n, 1, element_id=n)] if n else []
    assert rows(read(host(main=main, ahead=ahead)), "SELECT sort FROM input_stages WHERE is_bottleneck") == [(blamed,)]


def test_the_shards_of_an_interleave_are_one_stage_and_the_branches_of_a_zip_are_not():
    shards = [ev(f"{ROOT}::Zip[0]::Interleave[{n}]::Map", 20 * n, 20) for n in range(3)]
    stages = [ev(f"{ROOT}::Zip", 0, 100), ev(f"{ROOT}::Zip[0]::Interleave", 0, 60), *shards]
    db = read(host(main=model(*stages, ev(f"{ROOT}::Zip[1]::Interleave", 60, 40))))
    assert in_us(db, "SELECT iterator, calls, waited_ns, is_bottleneck FROM input_stages WHERE depth > 1") == [
        (f"{ROOT}::Zip[0]::Interleave", 1, 0, False),
        (f"{ROOT}::Zip[0]::Interleave[0]::Map", 3, 60, True),
        (f"{ROOT}::Zip[1]::Interleave", 1, 40, False),
    ]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(1, 100)), min_size=1, max_size=4))
def test_each_instant_of_a_wait_goes_to_the_last_stage_of_an_unbroken_chain(spans):
    threads = {f"t{n}": [ev(ROOT + "::Prefetch" * (n + 1), *span)] for n, span in enumerate(spans)}
    expected = [0] * (len(spans) + 1)
    for us in range(100):
        is_working = [start <= us < start + length for start, length in spans]
        expected[[*is_working, False].index(False)] += 1
    found = in_us(read(host(main=model(), **threads)), "SELECT waited_ns FROM input_stages ORDER BY depth")
    assert [us for (us,) in found] == expected
