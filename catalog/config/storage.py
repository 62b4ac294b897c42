"""The `storage` section of config.yaml: for each store of buckets, how nodes get in."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from catalog.config.forms import WithoutBrackets, variable_name
from catalog.config.storage_names import usual_store_name
from catalog.errors import InputError
from catalog.yaml_files import Document, FieldError, Model, field_name

# An AWS key's id, or a long run of letters and digits that is not all in capitals.
_LOOKS_LIKE_A_KEY = re.compile(r"(AKIA|ASIA)[A-Z0-9]{16}|(?=.*[a-z])[A-Za-z0-9]{32,}")
_KEYS_IN_THE_FILE = {
    "access_key": "access_key_from",
    "access_key_id": "access_key_from",
    "secret_key": "secret_key_from",
    "secret_access_key": "secret_key_from",
    "aws_access_key_id": "access_key_from",
    "aws_secret_access_key": "secret_key_from",
    "key": "key_from",
    "sas": "sas_from",
}


def _variable(text: str) -> str:
    """No message quotes a wrong value, since that may be the key."""
    name = variable_name(text)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or _LOOKS_LIKE_A_KEY.fullmatch(name):
        raise ValueError(
            "write the name of a variable, such as DATA_KEY, and never the key itself."
        )
    return name


def _endpoint(text: str) -> str:
    """No message quotes a wrong value, since that may hold a password or a token."""
    if not (address := re.fullmatch(r"(?i)(https?)(://[^\s@?#]+)", text.strip())):
        raise ValueError("write an address such as https://s3.example.com, with no login or `?`.")
    return address[1].lower() + address[2]


def _word(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]*", text):
        raise ValueError(f"{text[:40]!r} is not one name. Use letters, digits, '.', '-' and '_'.")
    return text


def _account(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]{3,24}", text):
        raise ValueError("write the storage account's name alone: 3 to 24 letters and digits.")
    return text.lower()


def _bucket_name(text: str) -> str:
    name = text.rpartition("://")[2].rstrip("/")
    if "/" in name:
        raise ValueError("a whole bucket is public or not. Write its name, with no path.")
    return name


Variable = Annotated[str, AfterValidator(_variable)]
Word = Annotated[str, AfterValidator(_word)]
BucketNames = Annotated[list[Annotated[str, AfterValidator(_bucket_name)]], WithoutBrackets]


class StoreSettings(Model):
    """What every store takes. Keys stay out of the file, which names the variables with them."""

    default: bool = False  # a named bucket with no `store` is here
    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    node_identity: bool = False  # every node has a way in of its own
    public_buckets: BucketNames = Field(default_factory=list)  # read with no credentials

    @classmethod
    def accepted_keys(cls) -> set[str]:
        return super().accepted_keys() | _KEYS_IN_THE_FILE.keys()

    @classmethod
    def public_keys(cls) -> set[str]:
        return set(cls.model_fields)

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        for key, instead in _KEYS_IN_THE_FILE.items():
            if key in values:
                advice = f"take it out of this file, and name its variable in `{instead}`."
                raise FieldError(key, advice)
        return values


class S3Settings(StoreSettings):
    """For S3, and for any store that speaks it."""

    region: Word | None = None
    access_key_from: Variable | None = None
    secret_key_from: Variable | None = None

    @model_validator(mode="after")
    def _has_both_keys(self) -> "S3Settings":
        if bool(self.access_key_from) != bool(self.secret_key_from):
            raise ValueError("give both `access_key_from` and `secret_key_from`.")
        return self


class GcsSettings(StoreSettings):
    project: Word | None = None  # of new buckets; default: the key's, then `clouds.gcp.project`
    region: Word | None = None
    key_file: str | None = None  # a service account's


class AzureBlobSettings(StoreSettings):
    account: Annotated[str, AfterValidator(_account)] | None = None
    key_from: Variable | None = None
    sas_from: Variable | None = None


def read_stores(document: Document, sections: dict[str, Any]) -> dict[str, StoreSettings]:
    """Check each store's settings. A mistake raises InputError."""
    models: dict[str, type[StoreSettings]] = {"gcs": GcsSettings, "azure": AzureBlobSettings}
    stores: dict[str, StoreSettings] = {}
    for written, section in sections.items():
        name = usual_store_name(written)
        location = ("storage", field_name(written))
        if name in stores:
            raise InputError(
                f"{document.where(location)}: storage.{written} is the store {name}, which has "
                "a section already. Merge the two."
            )
        stores[name] = document.validate_part(location, section or {}, models.get(name, S3Settings))
    return stores
