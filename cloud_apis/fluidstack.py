"""Fluidstack's Atlas API, v1alpha1: https://github.com/fluidstackio/atlas-client-go"""

import json
import os
import re
import uuid
from collections.abc import Mapping
from typing import Any

from cloud_apis.environment import endpoint
from cloud_apis.errors import (
    CloudError,
    CredentialsError,
    QuotaError,
    RejectedError,
    Scope,
)
from cloud_apis.keyed_client import Item
from cloud_apis.keys import ApiKey, find_key
from cloud_apis.logs import remember_secret
from cloud_apis.quotes import Quote, bare_list, expected_shape
from cloud_apis.refusals import ErrorReply, Refusal, one_line
from cloud_apis.rest import RestClient
from cloud_apis.token_client import Token, TokenClient

TOKEN_URL = "https://fluidstack.us.auth0.com/oauth/token"
AUDIENCE = "https://api.fluidstack.io"
PROJECT_HEADER = "X-PROJECT-ID"
_TOKEN_FILE = "~/.fluidstack/token"  # from fluidctl's login
_BAD_KEY = "{service} refuses the key: {words}. If it is a token, it may have expired."
_NOT_ALLOWED = "{service}: {words}. Check FLUIDSTACK_PROJECTS, and the key's rights there."
_HOW_TO_NAME_PROJECTS = (
    "Set FLUIDSTACK_PROJECTS to REGION=PROJECT_UUID, with commas between several. "
    "REGION is the first part of https://REGION.atlas.fluidstack.io."
)


class NotServedError(RejectedError):
    """The region does not implement the call, as the spec allows of any."""


class FluidstackClient(TokenClient):
    """Each region has a host and projects of its own, and all take one token.

    A key is either a token, or an OAuth client as ID:SECRET.
    """

    service = "Fluidstack"
    cloud = "fluidstack"
    url = "https://{region}.atlas.fluidstack.io/api/v1alpha1"
    seconds_between_calls = 0.2
    refusals = (
        Refusal(QuotaError, "quota", statuses=(400, 403)),
        Refusal(CredentialsError, statuses=(401,), message=_BAD_KEY),
        Refusal(CredentialsError, statuses=(403,), message=_NOT_ALLOWED, scope=Scope.REGION),
        Refusal(NotServedError, statuses=(501,)),
    )

    def __init__(self) -> None:
        super().__init__()
        self.projects = _projects()
        self._regional = {region: self._client_for(region) for region in self.projects}
        self.base_url = next(iter(self._regional.values())).base_url

    @classmethod
    def credentials(cls) -> ApiKey:
        advice = "log in with fluidctl"
        key = find_key(cls.service, ["FLUIDSTACK_ATLAS_KEY"], {_TOKEN_FILE: str}, advice)
        _projects()
        return key

    def headers_for(self, key: ApiKey) -> Mapping[str, str]:
        return key.bearer if is_token(key) else super().headers_for(key)

    def exchange(self, key: ApiKey) -> Token:
        client_id, _, secret = key.value.partition(":")
        remember_secret(secret)

        def translate(status: int, body: str) -> CloudError | None:
            if status not in (400, 401, 403):
                return None
            return CredentialsError(f"{self.service} refuses {key}: {one_line(body)}")

        request = {
            "grant_type": "client_credentials",
            "audience": AUDIENCE,
            "client_id": client_id,
            "client_secret": secret,
        }
        url = endpoint("fluidstack_token", TOKEN_URL)
        client = RestClient(self.service, url, secrets=[secret], translate=translate)
        reply = client.call("POST", "", json=request, repeatable=True)
        return Token.in_reply(self.service, reply)

    def read_error(self, body: str) -> ErrorReply:
        words = one_line(json.loads(body)["message"])
        return ErrorReply(cause=words, words=words)

    def project_in(self, region: str | None) -> str:
        if region not in self.projects:
            raise CredentialsError(
                f"FLUIDSTACK_PROJECTS names no project in {region}. Add {region}=PROJECT_UUID.",
                scope=Scope.REGION,
            )
        return self.projects[region]

    def at(self, region: str | None) -> RestClient:
        """Return a client for our project in the region."""
        self.project_in(region)
        return self._regional[str(region)]

    def list_at(self, region: str | None, path: str) -> list[Any]:
        """Every list is one bare array."""
        return bare_list(self.service, self.at(region).get(path), path)

    def free_machines(self, region: str | None) -> dict[str, Any]:
        """Return how many of each type are free, for the types that the region tells of."""
        try:
            counts = self.list_at(region, "capacity")
        except NotServedError:
            return {}
        with expected_shape(self.service):
            return {count["name"]: count["capacity"] for count in counts}

    def quote(self, provider_data: Item, nodes: int = 1) -> Quote:
        """Atlas has no prices."""
        free = self.free_machines(provider_data["region"]).get(provider_data["type"])
        return Quote(None, has_room(free, nodes))

    def _client_for(self, region: str) -> RestClient:
        return RestClient(
            self.service,
            self.base_url.replace("{region}", region),
            headers=lambda: {**self.headers_for(self.key), PROJECT_HEADER: self.projects[region]},
            translate=self.translate,
            min_interval=self.seconds_between_calls,
        )


def is_token(key: ApiKey) -> bool:
    return ":" not in key.value


def has_room(free: Any, nodes: int = 1) -> bool | None:
    return free >= nodes if isinstance(free, int) else None


def _projects() -> dict[str, str]:
    """The project to use in each region. A region goes into a host's name, so it is checked."""
    projects: dict[str, str] = {}
    for pair in os.environ.get("FLUIDSTACK_PROJECTS", "").lower().split(","):
        region, _, project = (part.strip() for part in pair.partition("="))
        if region in projects or not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", region):
            raise CredentialsError(_HOW_TO_NAME_PROJECTS)
        try:
            projects[region] = str(uuid.UUID(project))
        except ValueError:
            raise CredentialsError(_HOW_TO_NAME_PROJECTS) from None
    return projects
