"""Where a mirror can live: a folder, an S3 prefix, or (to read only) a web server."""

import os
import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlsplit
from urllib.request import url2pathname

from catalog.errors import InputError, StoreError
from catalog.files import move_over
from cloud_apis.aws.session import remember_keys
from cloud_apis.calls import logged_call
from cloud_apis.environment import RETRIES, import_sdk, timeout_seconds
from cloud_apis.errors import (
    BadReplyError,
    CloudError,
    CredentialsError,
    NotFoundError,
    UnavailableError,
)
from cloud_apis.rest import RestClient, read_bytes

MAX_FILE_BYTES = 256 << 20
# The names of query parameters that grant access, as in a signed address.
_SIGNATURE = re.compile(r"sig|token|key|credential", re.IGNORECASE)
# To someone who may not list the bucket, S3 reports a missing file as a denial.
# https://docs.aws.amazon.com/AmazonS3/latest/API/API_GetObject.html
_TO_READ = (
    "Reading a mirror needs s3:GetObject, and s3:ListBucket on the bucket: without that, S3 denies "
    "a file that is only missing, as before the first publish."
)
_TO_WRITE = "Publishing needs s3:PutObject."
_TO_DELETE = "Removing old snapshots needs s3:ListBucket and s3:DeleteObject."
_READ_ONLY = "Cannot publish over HTTP. Publish to a folder or s3://, and serve that."
_PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")
_SNAPSHOT_FOLDERS = ("snapshots/cloud=*/snapshot=*", "rates/snapshots/cloud=*/snapshot=*")


class Site(Protocol):
    """Reads and writes a mirror's files, by their names below its root."""

    def read(self, name: str) -> bytes | None:
        """Return the file's bytes, or None if there is no such file."""

    def write(self, name: str, data: bytes) -> None:
        """Replace the file. Readers must see the old file or the new one, never a part."""

    def written_at(self, folder: str) -> dict[str, datetime]:
        """Return when each file at any depth below a folder was last written, by its name."""

    def delete(self, name: str) -> None:
        """Remove the file, if it is there."""

    def clear_partial_writes(self, before: datetime) -> None:
        """Remove what is left of each `write` that was killed before this time."""


def open_site(address: str) -> Site:
    """The site at a folder's path, or at a file, s3, http or https address."""
    if not address.strip():  # as from a scheduler's unset variable
        raise InputError("The mirror's address is empty. Give a folder, or an s3 or https address.")
    parts = urlsplit(address)
    if parts.scheme == "s3":
        return _Bucket(parts.netloc, parts.path.strip("/"))
    if parts.scheme in ("http", "https"):
        return _WebServer(parts._replace(query="", fragment="").geturl(), parts.query)
    if parts.scheme == "file":
        return _Folder(Path(url2pathname(parts.path)))
    if "://" in address:
        raise InputError(f"A mirror cannot be on {parts.scheme}://. Use a folder, s3 or https.")
    return _Folder(Path(address).expanduser())


class _Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read {self.root / name}: {error.strerror}.") from None

    def write(self, name: str, data: bytes) -> None:
        path = self.root / name
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(data)
                move_over(partial, path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot write {path}: {error.strerror}.") from None

    def written_at(self, folder: str) -> dict[str, datetime]:
        walk = os.walk(self.root / folder)
        paths = (Path(parent, name) for parent, _, names in walk for name in names)
        return {path.relative_to(self.root).as_posix(): _modified_at(path) for path in paths}

    def delete(self, name: str) -> None:
        if (self.root / "locks").is_dir():  # a home is laid out like a mirror, but for these
            raise StoreError(f"{self.root} is a home's catalog. Publish to a folder of its own.")
        path = self.root / name
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot remove {path}: {error.strerror}.") from None
        if path.parent.name.startswith("snapshot="):
            _remove_if_empty(path.parent)

    def clear_partial_writes(self, before: datetime) -> None:
        snapshots = [path for pattern in _SNAPSHOT_FOLDERS for path in self.root.glob(pattern)]
        pointers = [self.root / "pointers", self.root / "rates" / "pointers"]
        for folder in (self.root, *pointers, *snapshots):
            for path in folder.glob(".*.partial"):
                if _PARTIAL_FILE.fullmatch(path.name) and _modified_at(path) < before:
                    self.delete(path.relative_to(self.root).as_posix())
        for folder in snapshots:
            if _modified_at(folder) < before:
                _remove_if_empty(folder)


def _modified_at(path: Path) -> datetime:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    except OSError:  # another publish has just moved it, so it counts as new
        return datetime.now(UTC)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


class _WebServer:
    def __init__(self, url: str, query: str) -> None:
        is_signed = any(_SIGNATURE.search(name) for name, _ in parse_qsl(query))
        use_netrc = not (is_signed or urlsplit(url).password)  # a private mirror's login
        self.client = RestClient("The mirror", url, secrets=[query], use_netrc=use_netrc)
        self.query = query  # may be a signature that grants access

    def read(self, name: str) -> bytes | None:
        try:
            return self.client.read(
                "GET", name, lambda reply: read_bytes(reply, MAX_FILE_BYTES), params=self.query
            )
        except NotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        raise InputError(_READ_ONLY)

    def written_at(self, folder: str) -> dict[str, datetime]:
        raise InputError(_READ_ONLY)

    def delete(self, name: str) -> None:
        raise InputError(_READ_ONLY)

    def clear_partial_writes(self, before: datetime) -> None:
        raise InputError(_READ_ONLY)


class _Bucket:
    def __init__(self, bucket: str, prefix: str) -> None:
        boto3 = import_sdk("boto3", "aws")
        errors = import_sdk("botocore.exceptions", "aws")
        self.failures = (errors.BotoCoreError, errors.ClientError)
        self.bucket, self.prefix = bucket, f"{prefix}/" if prefix else ""
        patience = import_sdk("botocore.config", "aws").Config(
            connect_timeout=timeout_seconds(),
            read_timeout=timeout_seconds(),
            retries={"mode": "standard", "max_attempts": RETRIES},
        )
        try:
            self.session = boto3.Session()
            self.client: Any = self.session.client("s3", config=patience)
        except self.failures as error:
            raise self._failure(error) from None
        self.client.meta.events.register("before-send", self._note_keys)

    def _note_keys(self, **_: Any) -> None:
        remember_keys(self.session)

    def _call(self, operation: str, name: str, **params: Any) -> Any:
        """Call S3 about a file or a folder. The SDK retries, as every call here is repeatable."""
        key = self.prefix + name
        params["Prefix" if name.endswith("/") else "Key"] = key
        with logged_call(f"S3: {operation} {self.bucket}/{key}") as call:
            reply: dict[str, Any] = {}
            try:
                reply = getattr(self.client, operation)(Bucket=self.bucket, **params)
            except self.client.exceptions.ClientError as error:
                reply = error.response
                raise
            finally:
                about = reply.get("ResponseMetadata", {})
                call.status = about.get("HTTPStatusCode", call.status)
                call.retries = about.get("RetryAttempts", 0)
        return reply

    def _failure(self, error: Exception, rights: str = "") -> CloudError:
        reply = getattr(error, "response", None) or {}
        if reply.get("Error", {}).get("Code") == "AccessDenied":
            return CredentialsError(f"s3://{self.bucket}: {error}. {rights}".rstrip())
        return UnavailableError(f"s3://{self.bucket}: {error}. Check the bucket and credentials.")

    def read(self, name: str) -> bytes | None:
        try:
            reply = self._call("get_object", name)
            if reply["ContentLength"] > MAX_FILE_BYTES:
                raise BadReplyError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
            return bytes(reply["Body"].read())
        except self.client.exceptions.NoSuchKey:
            return None
        except self.failures as error:
            raise self._failure(error, _TO_READ) from None

    def write(self, name: str, data: bytes) -> None:
        try:
            self._call("put_object", name, Body=data)
        except self.failures as error:
            raise self._failure(error, _TO_WRITE) from None

    def written_at(self, folder: str) -> dict[str, datetime]:
        found: dict[str, datetime] = {}
        page: dict[str, str] = {}
        while True:
            try:
                reply = self._call("list_objects_v2", f"{folder}/", **page)
            except self.failures as error:
                raise self._failure(error, _TO_DELETE) from None
            for item in reply.get("Contents", ()):
                found[item["Key"].removeprefix(self.prefix)] = item["LastModified"]
            if not reply.get("NextContinuationToken"):
                return found
            page = {"ContinuationToken": reply["NextContinuationToken"]}

    def delete(self, name: str) -> None:
        try:
            self._call("delete_object", name)
        except self.failures as error:
            raise self._failure(error, _TO_DELETE) from None

    def clear_partial_writes(self, before: datetime) -> None:
        """S3 stores an object whole or not at all, so there are none."""
