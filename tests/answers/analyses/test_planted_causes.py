"""Recordings that each have one planted cause. `data/causes/record.py` tells which."""

import pytest
from support import DATA

import tfstats_arrow as tfs

PLANTED = {
    "jax_logging": ("host", "called from write_metrics"),
    "jax_ragged": ("compile", "argument 1 (x): [200, 512] to [100, 512]"),
    "jax_sort": ("hot_node", "jvp(ranking)"),
    "keras_crowded": ("input", "augment (ParallelMapV2)"),
    "keras_generator": ("input", "reader (Generator)"),
    "keras_interleave": ("input", "parse (Map)"),
    "keras_retrace": ("compile", "scaled_loss is traced 6 times"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTED)
def test_the_first_finding_names_it(name):
    kind, words = PLANTED[name]
    first = tfs.read(DATA / f"causes/{name}.xplane.pb.gz").findings().to_pylist()[0]
    assert first["kind"] == kind
    assert words in first["text"]
