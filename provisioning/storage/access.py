"""The way into a bucket: keys that the user has named, the node's own identity, or none needed."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from catalog.config import Config
from catalog.config.storage import (
    AzureBlobSettings,
    GcsSettings,
    S3Settings,
    StoreSettings,
    read_stores,
)
from catalog.errors import InputError
from catalog.files import read_text
from catalog.yaml_files import Document
from cloud_apis.logs import remember_secret
from optimizer.job.buckets import Bucket
from provisioning.errors import PrecheckError

# By store, the cloud that can give a node an identity for it, and the setting that does.
IDENTITY_SETTINGS = {
    "s3": ("aws", "instance_profile"),
    "gcs": ("gcp", "service_account"),
    "azure": ("azure", "managed_identity"),
}
_KEY_ADVICE = {
    "s3": "put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY under the task's `secrets`",
    "gcs": "name a service account's key in `storage.gcs.key_file`",
    "azure": "put AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN under the task's `secrets`",
}
_MAX_KEY_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Access:
    """One bucket, with all that is needed to reach it."""

    bucket: Bucket
    endpoint: str | None = None
    region: str | None = None
    project: str | None = None
    # By rclone's names for them.
    keys: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    is_public: bool = False
    nodes_have_own: bool = False  # config.yaml says that every node has a way in

    @property
    def store(self) -> str:
        assert self.bucket.store
        return self.bucket.store

    @property
    def needs_identity(self) -> bool:
        return not (self.keys or self.is_public or self.nodes_have_own)

    def why_out_of_reach(self, cloud: str, identities: Collection[str]) -> str | None:
        """Why a node of a cloud that has identities for these stores could not get in."""
        # An identity is of no use at another provider's endpoint.
        is_elsewhere = self.store == "s3" and "amazonaws." not in (self.endpoint or "amazonaws.")
        if not self.needs_identity or (self.store in identities and not is_elsewhere):
            return None
        ways = [_KEY_ADVICE.get(self.store, f"name its keys in `storage.{self.store}`")]
        own_cloud, setting = IDENTITY_SETTINGS.get(self.store, (None, None))
        if cloud == own_cloud and not is_elsewhere:
            ways.insert(0, f"set `clouds.{cloud}.{setting}`")
        ways.append(f"list it in `storage.{self.store}.public_buckets` if it is public")
        return f"its nodes have no way into {self.bucket.root}; {', or '.join(ways)}"

    def rclone_config(self) -> str:
        """The settings of a remote named `bucket`. They hold the keys."""
        options: dict[str, str | None] = {"endpoint": self.endpoint}
        if self.store == "gcs":
            options |= {"type": "google cloud storage", "bucket_policy_only": "true"}
            options |= {"no_check_bucket": "true", "anonymous": "true" if self.is_public else None}
            options["endpoint"] = self.endpoint and f"{self.endpoint.rstrip('/')}/storage/v1/"
        elif self.store == "azure":
            options |= {"type": "azureblob", "no_check_container": "true"}
            options["account"] = None if "sas_url" in self.keys else self.bucket.account
        else:
            options |= {"type": "s3", "provider": "Other" if self.endpoint else "AWS"}
            options |= {"region": self.region, "no_check_bucket": "true"}
        if not (self.keys or self.is_public):
            options["env_auth"] = "true"
        lines = (f"{name} = {value}\n" for name, value in {**options, **self.keys}.items() if value)
        return f"[bucket]\n{''.join(lines)}"

    @property
    def rclone_remote(self) -> str:
        return f"bucket:{self.bucket.name}/{self.bucket.path}".rstrip("/")


def stores_in(config: Config) -> dict[str, StoreSettings]:
    return read_stores(Document("config.yaml", None), config.storage)


def access_to(bucket: Bucket, config: Config, variables: Mapping[str, str]) -> Access:
    """Keys that config.yaml names come first, then those among the task's variables.

    Raises:
        PrecheckError: a key or a setting is missing.
    """
    settings = stores_in(config).get(str(bucket.store))
    is_public = bool(settings and bucket.name in settings.public_buckets)
    if bucket.store == "gcs":
        gcs = settings if isinstance(settings, GcsSettings) else GcsSettings()
        access = _to_gcs(bucket, gcs, config, is_public)
    elif bucket.store == "azure":
        azure = settings if isinstance(settings, AzureBlobSettings) else AzureBlobSettings()
        access = _to_azure(bucket, azure, variables, is_public)
    else:
        s3 = settings if isinstance(settings, S3Settings) else S3Settings()
        access = _to_s3(bucket, s3, variables if bucket.store == "s3" else {}, is_public)
    for value in (access.endpoint, access.region, *access.keys.values()):
        if value and not value.isprintable():
            raise PrecheckError(f"A key or setting for {bucket.root} has a line break. Remove it.")
    nodes_have_own = bool(settings and settings.node_identity)
    return replace(access, is_public=is_public, nodes_have_own=nodes_have_own)


def _to_s3(
    bucket: Bucket, settings: S3Settings, variables: Mapping[str, str], is_public: bool
) -> Access:
    keys = {}
    if is_public:
        pass
    elif settings.access_key_from and settings.secret_key_from:
        keys["access_key_id"] = _named_variable(settings.access_key_from, bucket)
        keys["secret_access_key"] = _named_variable(settings.secret_key_from, bucket)
    elif variables.get("AWS_ACCESS_KEY_ID") and variables.get("AWS_SECRET_ACCESS_KEY"):
        keys["access_key_id"] = variables["AWS_ACCESS_KEY_ID"].strip()
        keys["secret_access_key"] = variables["AWS_SECRET_ACCESS_KEY"].strip()
        if token := variables.get("AWS_SESSION_TOKEN"):
            keys["session_token"] = token.strip()

    endpoint, region = settings.endpoint, settings.region
    if bucket.store == "s3":
        for source in (variables, os.environ):
            endpoint = (
                endpoint or source.get("AWS_ENDPOINT_URL_S3") or source.get("AWS_ENDPOINT_URL")
            )
            region = region or source.get("AWS_REGION") or source.get("AWS_DEFAULT_REGION")
    elif not endpoint:
        raise PrecheckError(
            f"Nothing says where {bucket.root} is. Set `storage.{bucket.store}.endpoint` in "
            "config.yaml to the store's S3 address, and name its keys there."
        )
    return Access(bucket, endpoint, region, keys=keys)


def _to_gcs(bucket: Bucket, settings: GcsSettings, config: Config, is_public: bool) -> Access:
    keys, project = {}, settings.project
    if settings.key_file and not is_public:
        path = Path(settings.key_file).expanduser()
        try:
            key = json.loads(read_text(path, _MAX_KEY_FILE_BYTES))
            remember_secret(key["private_key"])
        except InputError as error:
            raise PrecheckError(f"`storage.gcs.key_file`: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise PrecheckError(
                f"{path} is not a service account's key. Check `storage.gcs.key_file`."
            ) from None
        keys["service_account_credentials"] = json.dumps(key)
        project = project or key.get("project_id")
    project = project or config.setting("gcp", "project")
    return Access(bucket, settings.endpoint, settings.region, project, keys)


def _to_azure(
    bucket: Bucket, settings: AzureBlobSettings, variables: Mapping[str, str], is_public: bool
) -> Access:
    own_account = settings.account or variables.get("AZURE_STORAGE_ACCOUNT")
    account = bucket.account or own_account
    if not account:
        raise PrecheckError(
            f"Nothing says which storage account has {bucket.root}. Set `storage.azure.account` "
            "in config.yaml, or write https://ACCOUNT.blob.core.windows.net/CONTAINER."
        )
    access = Access(bucket._replace(account=account))
    if own_account not in (None, account):  # the keys and the endpoint are another account's
        return access
    key = sas = None
    if is_public:
        pass
    elif settings.key_from:
        key = _named_variable(settings.key_from, bucket)
    elif settings.sas_from:
        sas = _named_variable(settings.sas_from, bucket)
    else:
        key, sas = variables.get("AZURE_STORAGE_KEY"), variables.get("AZURE_STORAGE_SAS_TOKEN")
    keys = {}
    if key:
        keys["key"] = key.strip()
    elif sas:
        service = settings.endpoint or f"https://{account}.blob.core.windows.net"
        keys["sas_url"] = f"{service.rstrip('/')}/{bucket.name}?{sas.strip().lstrip('?')}"
    return replace(access, endpoint=settings.endpoint, keys=keys)


def _named_variable(name: str, bucket: Bucket) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise PrecheckError(
            f"`storage.{bucket.store}` takes a key from ${name}, which is not set. Export it."
        )
    remember_secret(value)
    return value
