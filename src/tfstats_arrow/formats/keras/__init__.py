"""The weights that Keras saves: `.keras`, `.weights.h5` with its shards, and the legacy `.h5`."""

from tfstats_arrow.formats.format import Format, Kind
from tfstats_arrow.formats.keras.files import is_keras_file, is_shard_list, leader_name, sources_of, step_in
from tfstats_arrow.formats.keras.reader import KerasReader
from tfstats_arrow.schema import checkpoints
from tfstats_arrow.schema.table import tables_in

FORMAT = Format(
    name="keras",
    revision=1,
    kinds=(
        Kind("keras", encoding="binary", is_surely=is_keras_file),
        Kind("keras_shards", encoding="json", is_surely=is_shard_list),
    ),
    tables=tables_in(checkpoints),
    reader=KerasReader,
    leading_names=r"\.weights\.json$",
    leader_name=leader_name,
    step_in_name=step_in,
    files_for=sources_of,
)
