"""Loading the SDK's descriptions of AWS's services, which is most of the cost of a client."""

import gzip
import json
import os
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from cloud_apis.aws.errors import sdk_errors
from cloud_apis.environment import import_sdk


@cache
def shared_loader(data_path: str | None) -> Any:
    """One botocore loader for all sessions, so that each description is read once."""
    loader = import_sdk("botocore.loaders", "aws").create_loader(data_path)
    loader.file_loader = _JsonFiles()
    loader.list_available_services = partial(_Services, loader)
    return loader


class _Services:
    """The services that have a description of one type.

    To learn whether one service is among them, the SDK would look inside every service's folder.
    """

    def __init__(self, loader: Any, type_name: str) -> None:
        self._loader, self._type_name = loader, type_name

    def __contains__(self, service: str) -> bool:
        try:
            return bool(self._loader.list_api_versions(service, self._type_name))
        except sdk_errors().DataNotFoundError:
            return False

    def __iter__(self) -> Iterator[str]:
        sdks_own = type(self._loader).list_available_services
        return iter(sdks_own(self._loader, self._type_name))


class _JsonFiles:
    """A botocore file loader. The SDK's own makes an OrderedDict of each object, in twice the time.

    A path comes without its ending.
    """

    def exists(self, file_path: str) -> bool:
        return os.path.isfile(f"{file_path}.json.gz") or os.path.isfile(f"{file_path}.json")

    def load_file(self, file_path: str) -> Any:
        """The file's content, or None if there is no such file."""
        plain, packed = Path(f"{file_path}.json"), Path(f"{file_path}.json.gz")
        if plain.is_file():
            return json.loads(plain.read_bytes())
        if packed.is_file():
            return json.loads(gzip.decompress(packed.read_bytes()))
        return None
