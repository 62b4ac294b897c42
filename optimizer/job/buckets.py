"""Buckets, as a job file names them."""

import re
from typing import NamedTuple

from catalog.config.storage_names import usual_store_name
from catalog.errors import InputError

# Any other scheme is the name of its store, which speaks S3.
_STORES_BY_SCHEME = {"gs": "gcs", "az": "azure", "cos": "ibm", "cw": "coreweave"}
_SCHEMES_BY_STORE = {store: scheme for scheme, store in _STORES_BY_SCHEME.items()}
_NOT_BUCKETS = ("http", "https", "hf", "ftp", "file", "volume")
_AZURE_URL = re.compile(r"(?is)https://([a-z0-9]{3,24})\.blob\.core\.windows\.net/(.+)")
_URI_WITH_ONE_SLASH = re.compile(r"(?i)(s3|gs|az|r2):/(?!/)")
_STORE_NAME = re.compile(r"[a-z][a-z0-9-]{0,30}")
_BUCKET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,221}")


class Bucket(NamedTuple):
    """A bucket, or a place inside one."""

    store: str | None  # None where the job gives only a name
    name: str
    path: str = ""
    account: str | None = None  # Azure's storage account, where the URI has it

    def __str__(self) -> str:
        place = f"{self.name}/{self.path}" if self.path else self.name
        if self.account:
            return f"https://{self.account}.blob.core.windows.net/{place}"
        if self.store is None:
            return place
        return f"{_SCHEMES_BY_STORE.get(self.store, self.store)}://{place}"

    @property
    def root(self) -> "Bucket":
        return self._replace(path="")

    def joined(self, name: str) -> "Bucket":
        return self._replace(path=f"{self.path}/{name}".lstrip("/"))


def is_uri(text: str) -> bool:
    """`s3:/bucket` counts, so that it is refused and not taken for a local folder."""
    return "://" in text or bool(_URI_WITH_ONE_SLASH.match(text))


def parse_uri(text: str) -> Bucket:
    """Read `s3://bucket/path` and its like. Raises InputError."""
    if "?" in text:
        raise InputError("a bucket's URI takes no `?`. Name its keys under `storage` instead.")
    if slip := _URI_WITH_ONE_SLASH.match(text):
        raise InputError(f"a bucket's URI has two slashes. Write {slip[1]}://BUCKET/PATH.")
    if azure := _AZURE_URL.fullmatch(text.strip()):
        return _bucket("azure", azure[2])._replace(account=azure[1].lower())
    scheme, _, rest = text.strip().partition("://")
    store = store_name(scheme)
    if scheme.lower() == "cos":  # IBM's URIs begin with a region, which its endpoint says too
        rest = rest.partition("/")[2]
    return _bucket(store, rest)


def named_bucket(name: str, store: str | None, path: str = "") -> Bucket:
    """Raises InputError."""
    if "/" in name:
        raise InputError("`name` is a bucket's name alone. Give a URI as `source`.")
    return _bucket(store and store_name(store), f"{name.strip()}/{path}")


def store_name(text: str) -> str:
    name = text.strip().lower()
    if name in _NOT_BUCKETS or not _STORE_NAME.fullmatch(name):
        raise InputError(
            f"{name[:40]!r} is not a store of buckets. Use S3, GCS, Azure or one that speaks S3, "
            "or fetch the data in `setup`."
        )
    return _STORES_BY_SCHEME.get(name) or usual_store_name(name)


def _bucket(store: str | None, place: str) -> Bucket:
    name, _, path = place.partition("/")
    if not _BUCKET_NAME.fullmatch(name):
        raise InputError(
            f"{name[:80]!r} cannot name a bucket. Use letters, digits, '.', '-' and '_'."
        )
    if not path.isprintable() or {".", ".."} & set(path.split("/")):
        raise InputError(f"the path in {name} has `.`, `..` or a line break. Write it plainly.")
    return Bucket(store, name, path.strip("/"))
