"""Amazon Web Services: credentials, and boto3 clients with bounded retries and typed errors."""

import configparser
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from cloud_apis.environment import RETRIES, backoff_seconds, import_sdk, timeout_seconds
from cloud_apis.errors import (
    BadReplyError,
    CapacityError,
    CloudError,
    CredentialsError,
    NotFoundError,
    OutcomeUnknownError,
    QuotaError,
    RejectedError,
    Scope,
    UnavailableError,
)
from cloud_apis.rest import pages

_VENDOR_FILE = Path("/sys/class/dmi/id/sys_vendor")
_LOG_IN = "Run `aws configure` or `aws sso login`"
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_LOG_IN_KEYS = frozenset({"sso_session", "sso_start_url", "login_session"})
_PROFILE_KEYS = _LOG_IN_KEYS | {"aws_access_key_id", "role_arn", "credential_process"}
# Where log-in tools note, beside the keys in a profile, when those run out.
_EXPIRY_KEYS = (
    "aws_session_expiration",
    "aws_expiration",
    "x_security_token_expires",
    "expiration",
)
_THROTTLED = frozenset({"RequestLimitExceeded", "Throttling", "ThrottlingException", "SlowDown"})
_REFUSED = frozenset(
    {"AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException", "RequestExpired"}
    | {"ExpiredToken", "ExpiredTokenException", "SignatureDoesNotMatch", "IncompleteSignature"}
)
_DENIED = frozenset({"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"})
_ACCOUNT_BLOCKED = frozenset({"Blocked", "OptInRequired", "PendingVerification"})
_NO_CAPACITY = frozenset(
    {"InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity"}
    | {"InsufficientReservedInstanceCapacity", "ReservationCapacityExceeded"}
    | {"UnfulfillableCapacity", "SpotMaxPriceTooLow", "InsufficientVolumeCapacity"}
)


class AwsRejectedError(RejectedError):
    """A refusal whose `code`, such as `InvalidGroup.Duplicate`, a caller may act on."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def find_credentials(profile: str | None = None) -> str:
    """Name the credentials that a Session would use, from local evidence alone."""
    if not profile and os.environ.get("AWS_ACCESS_KEY_ID"):
        return "the access key in AWS_ACCESS_KEY_ID"
    if named := profile or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE"):
        return f"the profile {named!r}"
    if _has_default_profile():
        return "the default profile"
    for variable in _ROLE_VARIABLES:
        if os.environ.get(variable):
            return f"the role in {variable}"
    if _on_ec2():
        return "this instance's role"
    raise CredentialsError(f"No AWS credentials. {_LOG_IN}, or set AWS_PROFILE.")


def _has_default_profile() -> bool:
    files = {
        "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
        "AWS_CONFIG_FILE": "~/.aws/config",
    }
    for variable, default in files.items():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(os.path.expanduser(os.environ.get(variable) or default), encoding="utf-8")
        except (configparser.Error, ValueError):
            return True  # so that using it reports the damage
        for section in ("default", "profile default"):
            if parser.has_section(section) and _PROFILE_KEYS & set(parser[section]):
                return True
    return False


def _sso_expiry(profile: dict[str, Any]) -> str | None:
    """An `sso_session`'s token is renewed until a time that only AWS knows; an older one is not."""
    if "sso_session" in profile or "sso_start_url" not in profile:
        return None
    utils = import_sdk("botocore.utils", "aws")
    tokens = utils.SSOTokenLoader(utils.JSONFileCache(os.path.expanduser("~/.aws/sso/cache")))
    try:
        return str(tokens(profile["sso_start_url"])["expiresAt"]).replace("UTC", "Z")
    except _errors().BotoCoreError:
        return None


def _on_ec2() -> bool:
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return False
    try:
        return _VENDOR_FILE.read_bytes().startswith(b"Amazon EC2")
    except OSError:
        return False


class Session:
    """One set of credentials, safe to share between threads. Nothing loads before its first use.

    boto3 itself reads AWS_ENDPOINT_URL and AWS_ENDPOINT_URL_<SERVICE>.
    """

    def __init__(self, profile: str | None = None) -> None:
        self._profile = profile
        self._clients: dict[tuple[str, str], Client] = {}
        self._secrets = set(filter(None, map(os.getenv, _SECRET_VARIABLES)))
        self._creating = threading.Lock()

    def check(self) -> str:
        """Like `find_credentials`, and also checks that the SDK is installed."""
        found = find_credentials(self._profile)
        import_sdk("boto3", "aws")
        return found

    def client(self, service: str, region: str | None = None) -> "Client":
        """A client in `region`, else in the profile's own, else in us-east-1."""
        with self._creating:
            session = self._boto
            region = region or session.region_name or "us-east-1"
            if (service, region) not in self._clients:
                try:
                    sdk_client = session.client(service, region_name=region)
                except (ValueError, _errors().BotoCoreError):
                    raise RejectedError(
                        f"Cannot make an AWS {service} client for {region!r}. Check the region's "
                        "name, AWS_ENDPOINT_URL and ~/.aws/config."
                    ) from None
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
        if self._boto.get_credentials().method == "env":
            return os.environ["AWS_ACCESS_KEY_ID"].startswith("ASIA")
        profile = self._source_profile()
        is_pasted = profile.get("aws_access_key_id", "").startswith("ASIA")
        return is_pasted or not _LOG_IN_KEYS.isdisjoint(profile)

    def _source_profile(self) -> dict[str, Any]:
        """The profile whose keys are used, or from which the role is assumed."""
        core = self._boto._session
        profiles, profile = core.full_config["profiles"], core.get_scoped_config()
        for _ in profiles:  # a profile may name itself
            if "role_arn" in profile:
                profile = profiles.get(profile.get("source_profile"), profile)
        return dict(profile)

    def expires_at(self) -> datetime | None:
        """When keys that cannot renew themselves run out, if their source says."""
        if self._boto.get_credentials().method == "env":
            stamps = [os.environ.get("AWS_CREDENTIAL_EXPIRATION")]
        else:
            profile = self._source_profile()
            stamps = [*map(profile.get, _EXPIRY_KEYS), _sso_expiry(profile)]
        for stamp in filter(None, stamps):
            with suppress(ValueError):
                moment = datetime.fromisoformat(stamp)
                return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return None

    def enabled_regions(self) -> set[str]:
        """The regions that the account has switched on."""
        return {it["RegionName"] for it in self.client("ec2").items("describe_regions", "Regions")}

    def zone_names(self, region: str) -> dict[str, str]:
        """This account's name for each zone id: the letters differ between accounts."""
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
            connect_timeout=timeout_seconds(),
            read_timeout=timeout_seconds(),
            retries={"mode": "standard", "total_max_attempts": 1},
            user_agent_extra="offerbook",
        )
        try:
            core = import_sdk("botocore.session", "aws").Session(profile=self._profile)
            core.set_default_client_config(config)
            core.register_component("data_loader", _loader(core.get_config_variable("data_path")))
            if not _on_ec2():  # elsewhere, asking the metadata address only wastes seconds
                core.get_component("credential_provider").remove("iam-role")
            session = import_sdk("boto3", "aws").Session(botocore_session=core)
            self._secrets.update(filter(None, session.get_credentials().get_frozen_credentials()))
        except Exception:  # each source fails in its own way, and may quote a key as it does
            raise CredentialsError(f"Cannot load {found}. {_LOG_IN}.") from None
        return session

    def _redact(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= 6:
                text = text.replace(secret, "[hidden]")
        return text


class Client:
    """Calls one service in one region, by boto3's names for operations and parameters."""

    def __init__(self, sdk_client: Any, redact: Callable[[str], str]) -> None:
        self._sdk = sdk_client
        self._redact = redact

    def call(self, operation: str, *, repeatable: bool | None = None, **params: Any) -> Any:
        """The reply, without its headers.

        Reads count as repeatable. Any other call that may have reached AWS without a clear answer
        raises OutcomeUnknownError, unless `repeatable` is set.
        """
        if repeatable is None:
            repeatable = operation.startswith(("describe_", "get_", "list_"))
        for attempt in range(RETRIES + 1):
            time.sleep(backoff_seconds() * (2**attempt - 1) * random.uniform(0.5, 1))
            try:
                reply = getattr(self._sdk, operation)(**params)
            except _sdk_failures() as error:
                failure = self._translate(operation, error, repeatable)
                if not isinstance(failure, UnavailableError | BadReplyError):
                    break
            else:
                reply.pop("ResponseMetadata", None)
                return reply
        raise failure

    def items(self, operation: str, key: str, **params: Any) -> Iterator[Any]:
        """The items under `key` on every page of a list."""

        def fetch(token: str | None) -> tuple[list[Any], str | None]:
            request: dict[str, Any] = params | ({"NextToken": token} if token else {})
            page = self.call(operation, **request)
            if key not in page and not page.get("NextToken"):  # the SDK takes any XML for a reply
                raise BadReplyError(
                    f"{self._what(operation)}: the reply has no {key}; a proxy may be in the way."
                )
            return page.get(key, []), page.get("NextToken")

        for page in pages(self._what(operation), fetch):
            yield from page

    def _what(self, operation: str) -> str:
        meta = self._sdk.meta
        action = meta.method_to_api_mapping[operation]
        return f"AWS {meta.service_model.service_name}:{action} in {meta.region_name}"

    def _translate(self, operation: str, error: Exception, repeatable: bool) -> CloudError:
        errors, what = _errors(), self._what(operation)
        if isinstance(error, errors.ClientError):
            reply = error.response
            details = reply.get("Error", {})
            return translate_error(
                what,
                reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 400),
                self._redact(details.get("Code") or ""),
                self._redact(details.get("Message") or ""),
                repeatable,
            )
        if isinstance(error, errors.ParamValidationError):
            return RejectedError(f"{what}: {self._redact(' '.join(str(error).split()))[:300]}")
        never_sent = (
            errors.EndpointConnectionError,
            errors.ConnectTimeoutError,
            errors.ProxyConnectionError,
        )
        if isinstance(error, never_sent):
            return UnavailableError(f"{what}: cannot connect. Check the network and try again.")
        if isinstance(error, errors.HTTPClientError | errors.ConnectionError):
            failure = UnavailableError if repeatable else OutcomeUnknownError
            return failure(f"{what}: the reply was late or cut off. Check the network.")
        if isinstance(error, errors.BotoCoreError):  # what is left is renewing the credentials
            return CredentialsError(f"{what}: {type(error).__name__}. {_LOG_IN}.")
        unreadable = BadReplyError if repeatable else OutcomeUnknownError
        return unreadable(f"{what}: the reply cannot be read; a proxy may be in the way.")


@cache
def _loader(data_path: str | None) -> Any:
    """Reading EC2's API description is most of the cost of a client, so sessions share it."""
    return import_sdk("botocore.loaders", "aws").create_loader(data_path)


def _errors() -> Any:
    return import_sdk("botocore.exceptions", "aws")


def _sdk_failures() -> tuple[type[Exception], ...]:
    unreadable = import_sdk("botocore.parsers", "aws").ResponseParserError
    return _errors().BotoCoreError, _errors().ClientError, unreadable


def translate_error(what: str, status: int, code: str, text: str, repeatable: bool) -> CloudError:
    """The code decides before the status: EC2 sends a lack of capacity as HTTP 500."""
    message = f"{what}: {code or f'HTTP {status}'}: {' '.join(text.split())[:300]}"
    if code in _THROTTLED or status == 429:
        return UnavailableError(f"{message} Try again later.")
    if code in _NO_CAPACITY:
        return CapacityError(message)
    if code in _ACCOUNT_BLOCKED:
        return CredentialsError(message)
    if code in _REFUSED or status == 401:  # the text may quote the signed request
        return CredentialsError(
            f"{what}: {code}: the credentials are wrong or have expired, or the account has not "
            f"enabled this region. {_LOG_IN}."
        )
    if code in _DENIED or status == 403:
        return CredentialsError(
            f"{what}: {code}: not allowed. Add this action to the IAM policy.", scope=Scope.REGION
        )
    if code.endswith("LimitExceeded") or code == "MaxSpotInstanceCountExceeded":
        return QuotaError(message)
    if code.endswith("NotFound"):
        return NotFoundError(message)
    if status >= 500:
        failure = UnavailableError if repeatable else OutcomeUnknownError
        return failure(f"{message} Try again later.")
    return AwsRejectedError(message, code)
