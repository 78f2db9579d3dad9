"""Writes what tfprof says of each node in step 1 of resnet50/: python data/record_tfprof.py. Needs TensorFlow."""

import gzip
import json
from pathlib import Path

import tensorflow.compat.v1 as tf

HERE = Path(__file__).resolve().parent
tf.disable_eager_execution()
records = tf.io.tf_record_iterator(str(next((HERE / "resnet50").iterdir())), tf.io.TFRecordOptions("GZIP"))
event = next(event for event in map(tf.Event.FromString, records) if event.tagged_run_metadata.tag == "step_001")
builder = tf.profiler.ProfileOptionBuilder
options = builder(builder.time_and_memory(0, 0)).with_empty_output().build()
metadata = tf.RunMetadata.FromString(event.tagged_run_metadata.run_metadata)
nodes = list(tf.profiler.profile(tf.Graph(), run_meta=metadata, cmd="scope", options=options).children)
for node in nodes:
    nodes.extend(node.children)
answers = {node.name: [node.run_count, node.exec_micros] for node in nodes if node.run_count}
(HERE / "resnet50_tfprof.json.gz").write_bytes(gzip.compress(json.dumps(answers, sort_keys=True).encode(), mtime=0))
