"""Replaces an object in a bucket only if nobody else has, which `pyarrow.fs` cannot do.

The requests go through Amazon's and Google's own libraries, since those find the same credentials as Arrow does.
"""

import base64
import hashlib
import os
import ssl
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from tfstats_arrow.decode.files.remote import PATIENCE_SECONDS, Remote, url_options

_S3_RETRY_SECONDS = 6.0  # as long as Arrow tries
_FIRST_PAUSE_SECONDS = 0.1
_NO_ANSWER = 0
# S3 answers 409 while another conditional put to the key is under way, and that one may yet fail.
_WORTH_RETRYING = {_NO_ANSWER, 408, 409, 429, 500, 502, 503, 504}
_stores: dict[tuple[str, int], "_S3 | _Gcs"] = {}


class ConflictError(Exception):
    """The object is no longer the version that was read."""


class _Answer(NamedTuple):
    status: int
    reason: str = ""  # only the name of an error, since its text can quote credentials
    content: bytes = b""
    version: str = ""


def read_versioned(file: Remote) -> tuple[bytes, str]:
    """Return the object's content and its version. Raise FileNotFoundError if there is no such object."""
    answer = _ask(file, lambda store, key: store.get(key))
    if answer.status == 404:
        raise FileNotFoundError(2, "No such object", str(file))
    if answer.status != 200:
        raise _failure(file, "read", answer)
    return answer.content, answer.version


def put_if_unchanged(file: Remote, data: bytes, version: str | None) -> str:
    """Write the object if it still has `version`, or is absent if that is None, and return its new version.

    Raise ConflictError otherwise. `data` must differ from what any other put writes, since it is by the content that
    a put whose answer was lost is recognised. An error does not prove that the put never landed: the store may have
    stopped answering, or another writer may have replaced `data` already.
    """
    answer = _ask(file, lambda store, key: store.put(key, data, version))
    if answer.status == 200:
        return answer.version
    if answer.status == 412 or answer.reason == "NoSuchKey":
        with suppress(FileNotFoundError):
            content, found = read_versioned(file)
            if content == data:
                return found
        raise ConflictError(f"{file} was changed by another writer")
    if answer.status == 501:
        raise OSError(f"{file} cannot be written: the store does not support conditional writes (HTTP 501)")
    raise _failure(file, "written", answer)


def _failure(file: Remote, verb: str, answer: _Answer) -> OSError:
    cause = f"HTTP {answer.status} {answer.reason}" if answer.status else f"no answer ({answer.reason})"
    return OSError(f"{file} cannot be {verb}: {' '.join(cause.split())}")


def _ask(file: Remote, request: Callable[["_S3 | _Gcs", str], _Answer]) -> _Answer:
    """Make the request, with ever longer pauses for as long as the store is busy, and return the last answer."""
    bucket, _, key = str(file.key).partition("/")
    filesystem, client = file.filesystem, (file.access, os.getpid())  # a connection does not survive a fork
    try:
        if client not in _stores:
            _, (options,) = filesystem.__reduce__()  # the URL as Arrow understood it
            if file.scheme == "s3":
                _stores[client] = _S3(bucket, url_options(file.access) | options | {"region": filesystem.region})
            else:
                _stores[client] = _Gcs(bucket, options)
        store = _stores[client]
        pause, seconds_left = _FIRST_PAUSE_SECONDS, store.retry_seconds
        while (answer := request(store, key)).status in _WORTH_RETRYING and seconds_left > 0:
            time.sleep(min(pause, seconds_left))
            pause, seconds_left = 2 * pause, seconds_left - pause
    except Exception as error:  # each source of credentials has errors of its own, and their text can hold secrets
        raise OSError(f"{file} cannot be reached: {type(error).__name__}") from None
    return answer


class _S3:
    """A client that makes one attempt at each request to a bucket of S3."""

    def __init__(self, bucket: str, options: dict[str, Any]) -> None:
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        session = Session()
        if session.get_config_variable("profile") not in session.available_profiles:  # Arrow passes over it
            session = Session(session_vars={"profile": (None, None, None, None)})
        endpoint = options["endpoint_override"] or None
        if endpoint and "://" not in endpoint:
            endpoint = f"{options['scheme']}://{endpoint}"
        config = Config(
            signature_version=None if options["access_key"] or session.get_credentials() else UNSIGNED,
            s3={"addressing_style": "path" if endpoint else "auto"},
            proxies={},  # Arrow's S3 client ignores HTTPS_PROXY
            connect_timeout=PATIENCE_SECONDS,
            read_timeout=PATIENCE_SECONDS,
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",  # many stores other than Amazon's refuse the newer checksums
        )
        self.retry_seconds, self._bucket = _S3_RETRY_SECONDS, bucket
        self._client = session.create_client(
            "s3",
            region_name=options["region"],
            endpoint_url=endpoint,
            verify=self._certificates(options),
            aws_access_key_id=options["access_key"],
            aws_secret_access_key=options["secret_key"],
            config=config,
        )

    def get(self, key: str) -> _Answer:
        return self._call(self._client.get_object, Key=key)

    def put(self, key: str, data: bytes, version: str | None) -> _Answer:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        return self._call(self._client.put_object, Key=key, Body=data, ContentMD5=md5, **condition)

    def _call(self, operation: Any, **arguments: Any) -> _Answer:
        from botocore import exceptions

        try:
            response = operation(Bucket=self._bucket, **arguments)
            return _Answer(200, "", response["Body"].read() if "Body" in response else b"", response["ETag"])
        except exceptions.ClientError as error:
            return _Answer(
                error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code", "")
            )
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            return _Answer(_NO_ANSWER, type(error).__name__)

    def _certificates(self, options: dict[str, Any]) -> str | bool:
        """Return a file of the certificates that Arrow trusts, or False if it verifies none."""
        if options.get("tls_verify_certificates", "").lower() in ("false", "0"):
            warnings.filterwarnings("ignore", "Unverified HTTPS request")  # the URL asks for just that
            return False
        system = ssl.get_default_verify_paths()
        file: str | None = options["tls_ca_file_path"] or system.cafile
        folder = options.get("tls_ca_dir_path") or os.environ.get("SSL_CERT_DIR") or (not file and system.capath)
        if not folder:
            return file or True
        # botocore takes one file, and no folder. In a folder, OpenSSL reads the files that are named by their hash.
        paths = [*([Path(file)] if file else []), *Path(folder).glob("????????.[0-9]")]
        self._bundle = tempfile.NamedTemporaryFile(suffix=".pem", buffering=0)  # noqa: SIM115
        self._bundle.write(b"\n".join(path.read_bytes() for path in paths if path.is_file()))
        return self._bundle.name


class _Gcs:
    """A client that makes one attempt at each request to a bucket of GCS, through the JSON API as Arrow does."""

    def __init__(self, bucket: str, options: dict[str, Any]) -> None:
        emulator = os.environ.get("CLOUD_STORAGE_EMULATOR_ENDPOINT")
        named = options["endpoint_override"] and f"{options['scheme']}://{options['endpoint_override']}"
        self._endpoint = emulator or named or "https://storage.googleapis.com"
        self._objects = f"storage/v1/b/{bucket}/o"
        self._session = _google_session(anonymous=options["anonymous"] or bool(emulator))
        self.retry_seconds: float = options["retry_time_limit"].total_seconds()

    def get(self, key: str) -> _Answer:
        path = f"{self._objects}/{quote(key, safe='')}"
        answer = self._call("GET", path, {"alt": "media"})
        if answer.status != 200 or answer.version:
            return answer
        # An emulator may not say which generation it sent. One that is asked for before the content is never too new.
        described = self._call("GET", path, {})
        if described.status != 200:
            return described
        return self._call("GET", path, {"alt": "media"})._replace(version=described.version)

    def put(self, key: str, data: bytes, version: str | None) -> _Answer:
        query = {"uploadType": "media", "name": key, "ifGenerationMatch": "0" if version is None else version}
        return self._call("POST", f"upload/{self._objects}", query, data)

    def _call(self, method: str, path: str, query: dict[str, str], data: bytes | None = None) -> _Answer:
        from google.auth.exceptions import TransportError
        from requests import RequestException

        try:
            response = self._session.request(
                method,
                f"{self._endpoint}/{path}",
                params=query,
                data=data,
                headers={"Content-Type": "application/octet-stream", "Cache-Control": "no-cache"},
                timeout=PATIENCE_SECONDS,
            )
        except (RequestException, TransportError) as error:
            return _Answer(_NO_ANSWER, type(error).__name__)
        if response.status_code != 200:
            return _Answer(response.status_code, response.reason)
        if "alt" in query:
            return _Answer(200, "", response.content, response.headers.get("x-goog-generation", ""))
        return _Answer(200, version=str(response.json()["generation"]))


def _google_session(*, anonymous: bool) -> Any:
    """Return an HTTP session that has the application default credentials, and trusts what the system does."""
    import google.auth
    from google.auth.transport.requests import AuthorizedSession, Request
    from requests import Session

    system, plain = ssl.get_default_verify_paths(), Session()
    plain.verify = system.cafile or system.capath or True
    if anonymous:
        return plain
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*without a quota project")  # storage needs none
        credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"], Request(plain))
    session = AuthorizedSession(credentials, auth_request=Request(plain))
    session.verify = plain.verify
    return session
