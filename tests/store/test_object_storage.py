"""Sources and datasets on a real S3 server, on this machine."""

import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import boto3
import duckdb
import pyarrow.parquet as pq
import pytest
from datasets import content, graphed_event, steps_of
from moto.server import ThreadedMotoServer
from support import DATA, rows, trace_event, value

import tfstats_arrow as tfs
from tfstats_arrow.exporting import plan, workers
from tfstats_arrow.store import lock, records

pytestmark = pytest.mark.slow
NUMBERS = itertools.count()
PLACES = ("path", "uri", "message")


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    variables = {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, setting in {**variables, "ENDPOINT_URL": address, "ENDPOINT_URL_S3": address}.items():
            patch.setenv(f"AWS_{name}", setting)
        yield address
    server.stop()


class Bucket:
    def __init__(self, endpoint):
        self.name = f"bucket{next(NUMBERS)}"
        self.url = f"s3://{self.name}"
        self.client = boto3.client("s3", "us-east-1", endpoint_url=endpoint)
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, *parts):
        self.client.put_object(Bucket=self.name, Key=key, Body=b"".join(parts))

    def keys(self, prefix):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return {item["Key"].removeprefix(prefix) for item in listed if not item["Key"].endswith("/")}

    def assert_tidy(self):
        manifest = json.load(self.client.get_object(Bucket=self.name, Key="out/_tfstats.json")["Body"])
        parts = {f"{table}/{part['name']}" for table, parts in manifest["parts"].items() for part in parts}
        found = {key for key in self.keys("out/") if not key.startswith("_set-aside/")}
        assert found == {
            "_tfstats.json",
            manifest["ledger"],
            manifest["spare"],
            *parts,
        }


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


@pytest.mark.parametrize("family", ["traces", "graphs", "checkpoints", "keras", "jax_weights", "profiles"])
def test_a_bucket_reads_and_exports_like_a_folder(bucket, family):
    for path in filter(lambda path: path.is_file(), (DATA / family).rglob("*")):
        bucket.put(path.relative_to(DATA).as_posix(), path.read_bytes())
    local = tfs.read(DATA / family)
    assert content(tfs.read(f"{bucket.url}/{family}/"), PLACES) == content(local, PLACES)
    db = tfs.export(f"{bucket.url}/{family}", f"{bucket.url}/out")
    assert content(db, PLACES) == content(local, PLACES)
    for query in (
        "DESCRIBE nodes",
        "FROM ops ORDER BY ALL",
        "SELECT * EXCLUDE graph_node_id FROM graph_attrs ORDER BY ALL",
        "FROM tensor_scopes ORDER BY ALL",
    ):
        assert repr(rows(db, query)) == repr(rows(local, query))


def test_growing_and_compacting(bucket, monkeypatch):
    monkeypatch.setattr(plan, "TASK_BYTES", 1280)
    monkeypatch.setattr(workers, "THREADED_BYTES", 2000)
    logs, out = f"{bucket.url}/logs", f"{bucket.url}/out"
    bucket.put("logs/a b+é/x.tfevents", *map(graphed_event, range(20)))
    bucket.put("logs/b/x", trace_event(50))
    tfs.export(logs, out, workers=2)
    bucket.put("logs/a b+é/x.tfevents", *map(graphed_event, range(22)))
    bucket.put("logs/b/y", trace_event(51))
    assert steps_of(tfs.export(logs, out)) == [*range(22), 50, 51]
    db = tfs.compact(out)
    assert content(db) == content(tfs.read(logs))
    assert rows(db, "SELECT step FROM ops WHERE run = 'a b+é' AND step > 20") == [(21,)]
    bucket.assert_tidy()


def test_a_listing_of_over_a_thousand_keys(bucket, tmp_path):
    keys = [*(f"logs/.cache/{number}" for number in range(1000)), "logs/z/0", "logs/z/1"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: bucket.put(key, trace_event(int(key[-1]))), keys))
    assert steps_of(tfs.export(f"{bucket.url}/logs", tmp_path / "out")) == [0, 1]
    assert steps_of(tfs.read(f"{bucket.url}/logs/.cache/99[89]")) == [8, 9]


def test_hosts_are_told_apart_by_the_profiles_beside_them(bucket):
    space = tfs.messages.XSpace.FromString((DATA / "profiles/keras.xplane.pb").read_bytes())
    for host in ("a", "b"):
        space.hostnames[:] = [host]
        bucket.put(f"logs/plugins/profile/{host}/{host}.xplane.pb", space.SerializeToString())
    assert rows(tfs.read(f"{bucket.url}/logs/plugins/profile/a"), "SELECT DISTINCT device FROM ops") == [("a/CPU:0",)]


def test_patterns_and_mistakes(bucket, endpoint, tfstats):
    for number, key in enumerate(["logs/a/x.pb", "logs/a/deep/x.pb", "logs/b/x.pb", "logs/b/y"]):
        bucket.put(key, trace_event(number))
    assert steps_of(tfs.read(f"{bucket.url}/logs/*/?.pb")) == [0, 2]
    assert steps_of(tfs.read(f"{bucket.url}/**/x.pb")) == [0, 1, 2]
    for url, message in {
        f"{bucket.url}/none": "none: no such file",
        f"{bucket.url}/*.none": "nothing matches",
        "s3://absent/logs": "s3://absent/logs",
        "https://user:secret@127.0.0.1/x": r"^https://\.\.\.: only URLs like s3://",
    }.items():
        with pytest.raises(tfs.Error, match=message):
            tfs.read(url)
    with pytest.raises(tfs.Error, match="already something here"):
        tfs.export(f"{bucket.url}/logs/a", f"{bucket.url}/logs/b")
    with pytest.raises(tfs.Error, match="s3://absent/out: cannot write"):
        tfs.export(f"{bucket.url}/logs/a", "s3://absent/out")
    assert bucket.keys("logs/b/") == {"x.pb", "y"}
    db = tfs.read(f"s3://dummy:secret@{bucket.name}/logs/b/y?endpoint_override={endpoint}&region=us-east-1")
    assert value(db, "SELECT [path, uri] FROM sources") == [f"{bucket.url}/logs/b/y"] * 2


@pytest.mark.parametrize("key", ["logs/a//x.pb", "logs/a/./x.pb", "logs//a/x.pb"])
@pytest.mark.parametrize("pattern", ["logs", "logs/*/*.pb", "logs/**/x.pb"])
def test_a_key_that_cannot_be_opened_is_reported_beside_its_plain_twin(bucket, key, pattern):
    bucket.put("logs/a/x.pb", trace_event(0))
    bucket.put(key, trace_event(1))
    with pytest.warns(tfs.InputWarning, match="copy the object to a plain key"):
        db = tfs.read(f"{bucket.url}/{pattern}")
    assert (steps_of(db), value(db, "SELECT path FROM problems")) == ([0], f"{bucket.url}/{key}")


def test_leases(bucket, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)
    logs, out = f"{bucket.url}/logs", f"{bucket.url}/out"
    bucket.put("logs/0", trace_event(0))

    def rival(done, total):
        with pytest.raises(tfs.Error, match="another export"), pytest.warns(RuntimeWarning):
            tfs.export(logs, out)

    tfs.export(logs, out, progress=rival)

    def usurp(done, total):
        bucket.put("out/_tfstats-lock-usurper", b"held")

    bucket.put("logs/1", trace_event(1))
    with pytest.raises(tfs.Error, match="another has taken over"):
        tfs.export(logs, out, progress=usurp)
    assert steps_of(tfs.read(out)) == [0]

    # That one is never renewed, as after a crash, and the export before it has left its files behind.
    monkeypatch.setattr(lock, "LAPSE_SECONDS", 0.5)
    with pytest.warns(RuntimeWarning, match="or has crashed; waiting"):
        assert steps_of(tfs.export(logs, out)) == [0, 1]
    bucket.assert_tidy()


@pytest.mark.parametrize("rival", ["commits", "only clears up"])
def test_a_writer_that_freezes_as_it_commits_changes_nothing(bucket, monkeypatch, rival):
    """It has made sure of its lease, and has only the manifest left to put."""
    monkeypatch.setattr(lock, "RENEW_SECONDS", 60)
    monkeypatch.setattr(lock, "LAPSE_SECONDS", 0)
    logs, out, put = f"{bucket.url}/logs", f"{bucket.url}/out", records.ManifestFile.replace
    for number, run in enumerate("abc"):
        bucket.put(f"logs/{run}/x", trace_event(number))
    tfs.export(f"{logs}/a", out)

    def freeze(manifest_file, staging):
        monkeypatch.setattr(records.ManifestFile, "replace", put)
        staged = (staging / "_tfstats.json").read_bytes()
        with pytest.warns(RuntimeWarning, match="or has crashed"):
            tfs.export(f"{logs}/c" if rival == "commits" else f"{logs}/a", out)
        bucket.put(f"out/{staging.name}/_tfstats.json", staged)  # it had read that before it froze
        put(manifest_file, staging)

    monkeypatch.setattr(records.ManifestFile, "replace", freeze)
    with pytest.raises(tfs.Error, match="another has taken over"):
        tfs.export(f"{logs}/b", out)
    assert steps_of(tfs.read(out, strict=True)) == ([0, 2] if rival == "commits" else [0])
    bucket.assert_tidy()


def test_a_backup_that_is_copied_over_a_bucket(bucket):
    logs, out = f"{bucket.url}/logs", f"{bucket.url}/out"
    bucket.put("logs/a/x", trace_event(0))
    tfs.export(logs, out)
    backup = {
        key: bucket.client.get_object(Bucket=bucket.name, Key=f"out/{key}")["Body"].read()
        for key in bucket.keys("out/")
    }
    bucket.put("logs/b/x", trace_event(1))
    tfs.export(logs, out)
    for key, data in backup.items():
        bucket.put(f"out/{key}", data)
    with pytest.raises(tfs.Error, match="is older than _spare"):
        tfs.label(out, "a", {"x": "1"})
    assert steps_of(tfs.repair(out)) == [0, 1]
    bucket.assert_tidy()


def test_a_move_within_a_bucket_and_a_copy_from_it(bucket, tmp_path):
    data = b"".join(map(trace_event, range(3)))
    bucket.put("logs/a/x", data)
    tfs.export(f"{bucket.url}/logs", tmp_path / "out")
    bucket.put("logs/old/a/x", data)
    bucket.client.delete_object(Bucket=bucket.name, Key="logs/a/x")
    db = tfs.export(f"{bucket.url}/logs", tmp_path / "out")
    assert rows(db, "SELECT run, path FROM sources") == [("a", f"{bucket.url}/logs/old/a/x")]
    bucket.put("copies/b/x", data)
    assert steps_of(tfs.export(f"{bucket.url}/copies", tmp_path / "out")) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("harm", ["scratch", "delete"])
def test_damage_in_a_bucket_is_named_and_repaired(bucket, harm):
    logs, out = f"{bucket.url}/logs", f"{bucket.url}/out"
    bucket.put("logs/a/x", *map(trace_event, range(3)))
    tfs.export(logs, out)
    (name,) = bucket.keys("out/nodes/")
    if harm == "scratch":
        data = bytearray(bucket.client.get_object(Bucket=bucket.name, Key=f"out/nodes/{name}")["Body"].read())
        file = pq.ParquetFile(io.BytesIO(data))
        column = file.metadata.row_group(0).column(file.schema.names.index("dur_ns"))
        data[column.data_page_offset + column.total_compressed_size - 1] ^= 3
        bucket.put(f"out/nodes/{name}", data)
    else:
        bucket.client.delete_object(Bucket=bucket.name, Key=f"out/nodes/{name}")
    assert steps_of(tfs.read(out)) == [0, 1, 2]
    with pytest.raises(duckdb.Error, match=name):
        value(tfs.read(out), "SELECT sum(dur_ns) FROM nodes")
    with pytest.raises(tfs.Error, match=name):
        tfs.read(out, strict=True)
    assert (len(tfs.repair(out).nodes), len(bucket.keys("out/_set-aside/"))) == (0, harm == "scratch")
    assert content(tfs.export(logs, out)) == content(tfs.read(logs))
    bucket.assert_tidy()
