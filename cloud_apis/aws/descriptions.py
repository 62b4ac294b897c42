"""Loading the SDK's descriptions of AWS's services, which is most of the cost of a client."""

import gzip
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from cloud_apis.environment import import_sdk


@cache
def shared_loader(data_path: str | None) -> Any:
    """One botocore loader for all sessions, so that each description is read once."""
    loader = import_sdk("botocore.loaders", "aws").create_loader(data_path)
    loader.file_loader = _JsonFiles()
    loader.list_available_services = lambda type_name: _folder_names(loader.search_paths)
    return loader


def _folder_names(search_paths: list[str]) -> list[str]:
    """The services' names. Before it loads one, the SDK would look inside every folder, twice."""
    return [name for path in search_paths if os.path.isdir(path) for name in os.listdir(path)]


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
