"""Which region a bucket of S3 is taken to be in. Arrow is stood in for, since it would ask Amazon."""

from types import SimpleNamespace

import pyarrow.fs
import pytest

from tfstats_arrow.decode.files import remote


@pytest.fixture
def asked(monkeypatch):
    """The URLs that Arrow is given. It cannot find out where the bucket `far` is."""
    urls = []

    def from_uri(url):
        urls.append(url)
        if url == "s3://far":
            raise OSError("When resolving region for bucket 'far': network error")
        return SimpleNamespace(type_name="stand-in"), ""

    monkeypatch.setattr(pyarrow.fs, "FileSystem", SimpleNamespace(from_uri=from_uri))
    monkeypatch.setattr(remote, "_filesystem", remote._filesystem.__wrapped__)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    return urls


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://team/logs", ["s3://team"]),
        ("s3://team/logs?region=us-west-2", ["s3://team?region=us-west-2"]),
        ("s3://team/logs?endpoint_override=127.0.0.1", ["s3://team?endpoint_override=127.0.0.1&region=eu-west-1"]),
        ("s3://far/logs", ["s3://far", "s3://far?region=eu-west-1"]),
    ],
)
def test_the_machines_region_counts_only_where_the_buckets_cannot_be_asked_for(asked, url, expected):
    assert remote.remote_of(url).filesystem.type_name == "stand-in"
    assert asked == expected
