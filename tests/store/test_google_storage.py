"""Arrow's own GCS client against an emulator on this machine. Every URL is anonymous and names its endpoint."""

import json
import socket
import subprocess
import sys
import time

import pytest
from datasets import content, graphed_event, steps_of
from pyarrow import fs
from support import rows, trace_event

import tfstats_arrow as tfs
from tfstats_arrow.decode.files import remote

pytest.importorskip("gcp_storage_emulator")
pytestmark = pytest.mark.slow

# In a process of its own, since Arrow can hold the GIL as it waits. With threads, since it leaves downloads open.
# The emulator's store is not made for threads, and loses uploads that overlap, so they take turns at it.
EMULATOR = """
import functools, http.server, threading
from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

store, turn = Storage(use_memory_fs=True), threading.Lock()

def in_turn(method, *args, **options):
    with turn:
        return method(*args, **options)

class SharedStorage:
    def __getattr__(self, name):
        member = getattr(store, name)
        return functools.partial(in_turn, member) if callable(member) else member

storage = SharedStorage()
create_bucket("team", storage)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(RequestHandler, storage))
print(server.server_port, flush=True)
server.serve_forever()
"""


class GoogleBucket:
    def __init__(self, port):
        self.options = f"endpoint_override=127.0.0.1:{port}&scheme=http"
        self.files = fs.FileSystem.from_uri(f"{self.url('')}&retry_limit_seconds=5")[0]

    def url(self, key):
        return f"gs://anonymous@team/{key}?{self.options}"

    def put(self, key, *parts):
        with self.files.open_output_stream(f"team/{key}") as file:
            file.write(b"".join(parts))

    def assert_tidy(self):
        manifest = json.loads(self.files.open_input_file("team/out/_tfstats.json").read())
        parts = {f"{table}/{part['name']}" for table, parts in manifest["parts"].items() for part in parts}
        listed = self.files.get_file_info(fs.FileSelector("team/out", recursive=True))
        assert {each.path.removeprefix("team/out/") for each in listed} == {
            "_tfstats.json",
            manifest["ledger"],
            manifest["spare"],
            *parts,
        }


@pytest.fixture
def bucket(tmp_path):
    command = [sys.executable, "-c", EMULATOR]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=tmp_path) as emulator:
        try:
            yield GoogleBucket(int(emulator.stdout.readline()))
        finally:
            emulator.kill()


def test_globs_see_folders_that_have_no_marker(bucket):
    for number, key in enumerate(["logs/a/x.pb", "logs/a/deep/x.pb", "logs/b/x.pb", "logs/y"]):
        bucket.put(key, trace_event(number))
    assert steps_of(tfs.read(bucket.url("logs/*/x.pb"))) == [0, 2]
    assert steps_of(tfs.read(bucket.url("**/x.pb"))) == [0, 1, 2]
    assert steps_of(tfs.read(bucket.url("logs"))) == [0, 1, 2, 3]


def test_a_folder_with_only_folders_in_it_is_not_taken_for_empty(bucket):
    bucket.put("logs/a/x", trace_event(0))
    with pytest.raises(tfs.Error, match="already something here"):
        tfs.export(bucket.url("logs/a"), bucket.url("logs"))


def test_a_history_is_kept_and_leftovers_are_cleared(bucket):
    logs, out = bucket.url("logs"), bucket.url("out")
    bucket.put("logs/a/x", graphed_event(0))
    bucket.put("logs/b/x", trace_event(10))
    tfs.export(logs, out, labels={"commit": "4f2a"})
    for leftover in ("nodes", "_tfstats-staging-0123456789ab"):
        bucket.put(f"out/{leftover}/part-0000009-0123456789ab.parquet", b"of a crash")
    bucket.put("logs/old/a/x", graphed_event(0), graphed_event(1))
    bucket.files.delete_file("team/logs/a/x")
    tfs.export(logs, out)
    assert content(tfs.compact(out), ["run", "labels"]) == content(tfs.read(logs), ["run", "labels"])
    assert rows(tfs.drop(out, "b"), "SELECT run, path, labels FROM sources") == [
        ("a", "gs://team/logs/old/a/x", {"commit": "4f2a"})
    ]
    bucket.assert_tidy()


def test_a_server_that_is_down_is_given_up_on(monkeypatch):
    monkeypatch.setattr(remote, "_GCS_RETRY_SECONDS", 1)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        began = time.monotonic()
        with pytest.raises(tfs.Error, match="gs://team/logs: cannot be listed"):
            tfs.read(f"gs://anonymous@team/logs?endpoint_override=127.0.0.1:{unserved.getsockname()[1]}&scheme=http")
    assert time.monotonic() - began < 60
