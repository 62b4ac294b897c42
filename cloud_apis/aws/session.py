"""An AWS account's session: its keys, its clients, and its regions and zones."""

import os
import threading
from datetime import datetime
from functools import cached_property
from typing import Any

from cloud_apis.aws import credentials
from cloud_apis.aws.client import Client
from cloud_apis.aws.descriptions import shared_loader
from cloud_apis.aws.errors import LOG_IN, sdk_errors, sdk_failures, translate_failure
from cloud_apis.environment import import_sdk, timeout_seconds
from cloud_apis.errors import BadReplyError, CredentialsError, RejectedError
from cloud_apis.logs import hide, remember_secret, remember_token
from cloud_apis.retries import Interrupted

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CONNECT_SECONDS = 10


class Session:
    """One set of credentials, safe to share between threads. Nothing loads before its first use.

    boto3 itself reads AWS_ENDPOINT_URL and AWS_ENDPOINT_URL_<SERVICE>.
    """

    def __init__(self, profile: str | None = None) -> None:
        self._profile = profile
        self._clients: dict[tuple[str, str], Client] = {}
        self._keys: set[str] = set()  # those that signed the latest call
        self._given_keys = set(filter(None, map(os.getenv, _SECRET_VARIABLES)))
        for key in self._given_keys:
            remember_secret(key)
        self._creating = threading.Lock()

    def check(self) -> str:
        """Like `find_credentials`, and also checks that the SDK is installed."""
        found = credentials.find_credentials(self._profile)
        import_sdk("boto3", "aws")
        return found

    def client(self, service: str, region: str | None = None) -> Client:
        """A client in `region`, else in the profile's own, else in us-east-1."""
        with self._creating:
            session = self._boto
            region = region or session.region_name or "us-east-1"
            if (service, region) not in self._clients:
                try:
                    sdk_client = session.client(service, region_name=region)
                except (ValueError, sdk_errors().BotoCoreError):
                    raise RejectedError(
                        f"Cannot make an AWS {service} client for {region!r}. Check the region's "
                        "name, AWS_ENDPOINT_URL and ~/.aws/config."
                    ) from None
                sdk_client.meta.events.register("before-send", self._note_keys)
                self._clients[service, region] = Client(sdk_client, self._redact)
            return self._clients[service, region]

    def account(self) -> str:
        """The account's id. It is asked in the default region, as another may not be enabled."""
        if account := self.client("sts").call("get_caller_identity").get("Account"):
            return str(account)
        raise BadReplyError(
            "AWS sts:GetCallerIdentity named no account; a proxy may be in the way."
        )

    def is_temporary(self) -> bool:
        """Whether the keys run out unless a person steps in: pasted ones, or a log-in's."""
        return credentials.is_temporary(self._boto)

    def expires_at(self) -> datetime | None:
        """When keys that cannot renew themselves run out, if their source says."""
        return credentials.expires_at(self._boto)

    def enabled_regions(self) -> set[str]:
        """The regions that the account has switched on."""
        regions = self.client("ec2").items("describe_regions", "Regions")
        return {region["RegionName"] for region in regions}

    def zone_names(self, region: str) -> dict[str, str]:
        """This account's name for each zone id: the letters differ between accounts.

        https://docs.aws.amazon.com/ram/latest/userguide/working-with-az-ids.html
        """
        zones = self.client("ec2", region).items("describe_availability_zones", "AvailabilityZones")
        return {
            zone["ZoneId"]: zone["ZoneName"]
            for zone in zones
            if zone.get("ZoneType", "availability-zone") == "availability-zone"
        }

    @cached_property
    def _boto(self) -> Any:
        found = self.check()
        # The SDK's own retries would repeat a create whose outcome is unknown.
        config = import_sdk("botocore.config", "aws").Config(
            connect_timeout=min(timeout_seconds(), _CONNECT_SECONDS),
            read_timeout=timeout_seconds(),
            retries={"mode": "standard", "total_max_attempts": 1},
            user_agent_extra="offerbook",
        )
        try:
            core = import_sdk("botocore.session", "aws").Session(profile=self._profile)
            core.set_default_client_config(config)
            loader = shared_loader(core.get_config_variable("data_path"))
            core.register_component("data_loader", loader)
            # Elsewhere, asking the metadata address only wastes seconds.
            if not credentials.on_ec2():
                core.get_component("credential_provider").remove("iam-role")
            session = import_sdk("boto3", "aws").Session(botocore_session=core)
            self._keys = remember_keys(session)
        except sdk_failures() as error:
            raise self._load_failure(found, error) from None
        except Exception:  # each source fails in its own way, and may quote a key as it does
            raise CredentialsError(f"Cannot load {found}. {LOG_IN}.") from None
        return session

    def _load_failure(self, found: str, error: Exception) -> CredentialsError:
        """Whatever went wrong, as in assuming a role, there are no keys for any region."""
        failure = translate_failure(f"Cannot load {found}", error, self._redact)
        cause = failure.error if isinstance(failure, Interrupted) else failure
        kind = type(cause) if isinstance(cause, CredentialsError) else CredentialsError
        return kind(str(cause))

    def _note_keys(self, **_: Any) -> None:
        """Runs once a request is signed, which is when the SDK renews a role's keys."""
        self._keys = remember_keys(self._boto)

    def _redact(self, text: str) -> str:
        return hide(text, self._given_keys | self._keys)


def remember_keys(boto_session: Any) -> set[str]:
    """Hide the session's present keys in logs, and return them. A role's keys are renewed."""
    found = boto_session.get_credentials().get_frozen_credentials()
    keys = set(filter(None, (found.access_key, found.secret_key, found.token)))
    for key in keys:
        remember_token(key)
    return keys
