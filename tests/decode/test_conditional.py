"""Conditional puts and retries are tried on moto, and on a small store that can be made to fail."""

import datetime
import http.server
import ipaddress
import itertools
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tfstats_arrow.decode.files import conditional, remote
from tfstats_arrow.decode.files.conditional import ConflictError, put_if_unchanged, read_versioned

KEY = "out/a b+é%41#/_tfstats.json"
LOST = "lost"


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "CLOUD_STORAGE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name, setting in {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy-secret",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": tmp_path / "config",
        "SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", str(setting))
    monkeypatch.setattr(conditional, "_stores", {})
    monkeypatch.setattr(conditional, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(conditional, "_S3_RETRY_SECONDS", 0.02)


class Handler(http.server.BaseHTTPRequestHandler):
    """This handler follows the preconditions that S3 and the JSON API of GCS document."""

    protocol_version = "HTTP/1.1"  # botocore waits for "100 Continue"
    disable_nagle_algorithm = True

    def respond(self):
        store, url = self.server, urlsplit(self.path)
        query, body = dict(parse_qsl(url.query)), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        store.requests.append(self.headers)
        fault = next(store.faults, None)
        if isinstance(fault, int):
            return self.send(fault, b"<Error><Code>Fault</Code><Message>dummy-secret\n</Message></Error>")
        key = query.get("name") or unquote(url.path).removeprefix("/storage/v1/b/team/o/").removeprefix("/team/")
        content, generation = store.objects.get(key, (b"", 0))
        if self.command in ("GET", "HEAD"):
            if not generation:
                return self.send(404)
            if url.path.startswith("/storage/") and query.get("alt") != "media":
                return self.send(200, json.dumps({"generation": str(generation)}).encode())
            return self.send(200, content, generation if store.names_generations else None)
        if self.command == "POST":
            assert (url.path, query["uploadType"]) == ("/upload/storage/v1/b/team/o", "media")
            expected = query["ifGenerationMatch"]
        else:
            expected = "0" if self.headers["If-None-Match"] == "*" else self.headers["If-Match"].strip('"')
            if expected != "0" and not generation:
                return self.send(404, b"<Error><Code>NoSuchKey</Code></Error>")
        if int(expected) != generation:
            return self.send(412)
        store.objects[key] = body, generation + 1
        if fault == LOST:
            self.close_connection = True
            return None
        described = json.dumps({"generation": str(generation + 1)}) if self.command == "POST" else ""
        return self.send(200, described.encode(), generation + 1)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def send(self, status, body=b"", generation=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if generation:
            self.send_header("ETag", f'"{generation}"')
            self.send_header("x-goog-generation", str(generation))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Store(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.requests, self.faults, self.names_generations = {}, [], iter(()), True

    def file(self, root="s3://team", options="scheme=http"):
        if root.startswith("gs:"):
            options += "&retry_limit_seconds=0.02"
        return remote.remote_of(f"{root}?endpoint_override=127.0.0.1:{self.server_port}&{options}") / KEY

    def signers(self):
        """Return the access key and the region of each request, or None for one that was not signed."""
        signatures = [headers["Authorization"] for headers in self.requests]
        return [each and tuple(each.partition("Credential=")[2].split("/")[0:3:2]) for each in signatures]


@pytest.fixture
def store():
    with Store() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["s3://team", "gs://anonymous@team"])
def file(request, store):
    return store.file(request.param)


def assert_only_the_current_version_is_replaced(file):
    with pytest.raises(FileNotFoundError):
        read_versioned(file)
    first = put_if_unchanged(file, b"first", None)
    assert read_versioned(file) == (b"first", first)
    second = put_if_unchanged(file, b"second", first)
    for stale in (None, first):
        with pytest.raises(ConflictError):
            put_if_unchanged(file, b"third", stale)
    assert read_versioned(file) == (b"second", second)
    return second


def test_only_the_current_version_is_replaced(store, file):
    version = assert_only_the_current_version_is_replaced(file)
    assert store.objects.pop(KEY) == (b"second", 2)
    with pytest.raises(ConflictError):
        put_if_unchanged(file, b"third", version)


@pytest.mark.slow
def test_moto_agrees_and_arrow_sees_the_same_object(monkeypatch):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        file = remote.remote_of("s3://conditional?allow_bucket_creation=true") / KEY
        with pytest.raises(OSError, match="HTTP 404 NoSuchBucket"):
            put_if_unchanged(file, b"first", None)
        file.filesystem.create_dir("conditional")
        version = assert_only_the_current_version_is_replaced(file)
        assert file.read_bytes() == b"second"
        file.unlink()
        with pytest.raises(ConflictError):
            put_if_unchanged(file, b"third", version)
    finally:
        server.stop()


def test_the_content_and_its_version_come_from_one_request(store, file):
    store.objects[KEY] = b"first", 7
    assert read_versioned(file)[0] == b"first"
    assert len(store.requests) == 1


def test_an_emulator_that_sends_no_generation_with_the_content(store):
    store.names_generations = False
    assert_only_the_current_version_is_replaced(store.file("gs://anonymous@team"))


@pytest.mark.parametrize("faults", [[LOST], [503, 429, 409], [500, LOST, 503]])
def test_a_put_outlasts_a_busy_store_and_a_lost_answer(store, file, faults):
    version = None
    for generation, content in enumerate([b"first", b"second"], 1):
        store.faults = iter(faults)
        version = put_if_unchanged(file, content, version)
        assert read_versioned(file) == (content, version)
        assert store.objects[KEY] == (content, generation)


@pytest.mark.parametrize(
    ("status", "message", "attempts"),
    [(403, "HTTP 403", 1), (501, "does not support conditional writes", 1), (503, "HTTP 503", 6)],
)
def test_a_refusal_is_one_line_without_credentials(store, file, status, message, attempts):
    store.faults = itertools.repeat(status)
    with pytest.raises(OSError, match=message) as refusal:
        put_if_unchanged(file, b"first", None)
    assert len(store.requests) == attempts
    assert "dummy" not in str(refusal.value)
    assert "\n" not in str(refusal.value)
    with pytest.raises(OSError, match=f"cannot be read: HTTP {status}"):
        read_versioned(file)


def test_a_store_that_is_down(store):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        store.server_port = unserved.getsockname()[1]
        for root in ("s3://user:secret@team", "gs://anonymous@team"):
            with pytest.raises(OSError, match=r"^\w+://team/.* cannot be written: no answer \(\w*ConnectionError\)$"):
                put_if_unchanged(store.file(root), b"first", None)


# In a process of its own, since Arrow reads the profiles only once.
BOTH_CLIENTS = """
import sys
from tfstats_arrow.decode.files import conditional, remote
file = remote.remote_of(sys.argv[1])
conditional.put_if_unchanged(file, b"first", None)
assert file.stat().st_size == 5
"""
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("user", "variables", "signer"),
    [
        ("", {"AWS_REGION": "eu-west-1", "AWS_PROFILE": "kept"}, ("dummy", "eu-west-1")),
        ("", {"AWS_PROFILE": "absent"}, ("dummy", "us-east-1")),
        ("", {"http_proxy": "http://127.0.0.1:{unserved}"}, ("dummy", "us-east-1")),
        ("user:se%2Fcret@", {}, ("user", "us-east-1")),
        ("", NO_KEYS | {"AWS_PROFILE": "kept"}, ("kept", "us-east-1")),
        ("", NO_KEYS | {"AWS_PROFILE": "made"}, ("made", "ap-south-1")),
        ("", NO_KEYS, None),
    ],
)
def test_a_put_is_signed_as_arrow_signs(store, tmp_path, user, variables, signer):
    (tmp_path / "keys").write_text(json.dumps({"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "dummy"}))
    (tmp_path / "config").write_text(f"[profile made]\nregion = ap-south-1\ncredential_process = cat {tmp_path}/keys\n")
    (tmp_path / "credentials").write_text("[kept]\naws_access_key_id = kept\naws_secret_access_key = dummy\n")
    variables = {**os.environ, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{store.server_port}", **variables}
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        port = str(unserved.getsockname()[1])
        variables = {name: setting.replace("{unserved}", port) for name, setting in variables.items() if setting}
        subprocess.run([sys.executable, "-c", BOTH_CLIENTS, f"s3://{user}team/x"], env=variables, check=True)
    assert store.signers() == [signer, signer]


def test_googles_default_credentials_are_sent(store, monkeypatch):
    import google.auth.credentials

    class Credentials(google.auth.credentials.Credentials):
        def refresh(self, request):
            self.token = "dummy"

    monkeypatch.setattr(google.auth, "default", lambda scopes, request: (Credentials(), None))
    conditional._google_session(anonymous=False).get(f"http://127.0.0.1:{store.server_port}/team/x")
    assert store.requests[0]["Authorization"] == "Bearer dummy"


@pytest.mark.slow
@pytest.mark.parametrize(
    "option", ["tls_ca_file_path={}/0123abcd.0", "tls_ca_dir_path={}", "tls_verify_certificates=false"]
)
def test_the_urls_tls_options_hold(tmp_path, option):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=store")
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(1), serialization.Encoding.PEM
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    (tmp_path / "0123abcd.0").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "0123abcd.0", tmp_path / "key")
    with Store() as store:
        store.socket = context.wrap_socket(store.socket, server_side=True)
        threading.Thread(target=store.serve_forever, args=(0.005,)).start()
        try:
            with pytest.raises(OSError, match="SSLError"):
                put_if_unchanged(store.file(options="scheme=https"), b"first", None)
            put_if_unchanged(store.file(options=option.format(tmp_path)), b"first", None)
        finally:
            store.shutdown()


def test_arrows_client_outlasts_more_than_three_busy_answers(store):
    store.objects[KEY], store.faults = (b"first", 1), iter([503] * 4)
    assert store.file().stat().st_size == 5
    assert len(store.requests) == 5


@pytest.mark.slow
def test_the_libraries_are_not_loaded_until_a_bucket_is_asked():
    code = f"import sys, {conditional.__name__}; assert not {{'botocore', 'google.auth'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
