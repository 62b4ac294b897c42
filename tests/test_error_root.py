"""Every error of every package has the one root, and crosses from a pool's worker to its parent."""

import importlib
import inspect
import pickle
import pkgutil

import pytest

from catalog.errors import OfferbookError
from cloud_apis.errors import Scope

PACKAGES = ("catalog", "cloud_apis", "fetchers", "optimizer", "provisioning")
# By the name of a constructor's parameter. Any other is given some text.
ARGUMENTS = {"failures": [], "reasons": ["why"], "exit_code": 7, "scope": Scope.REGION}


@pytest.fixture(scope="module")
def errors():
    found = set()
    for package in PACKAGES:
        for entry in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        ):
            if not entry.name.endswith(".__main__"):
                for _, kind in inspect.getmembers(importlib.import_module(entry.name), is_error):
                    found.add(kind)
    return {kind for kind in found if kind.__module__.startswith(PACKAGES)}


def is_error(value):
    return (
        inspect.isclass(value) and issubclass(value, Exception) and not issubclass(value, Warning)
    )


def example_of(kind):
    if not inspect.isfunction(kind.__init__):
        return kind("some text")
    names = inspect.signature(kind).parameters
    return kind(**{name: ARGUMENTS.get(name, f"some {name}") for name in names})


def test_every_public_error_has_the_one_root():
    modules = ("catalog", "catalog.errors", "cloud_apis.errors", "optimizer", "provisioning.errors")
    public = {
        kind
        for module in modules
        for _, kind in inspect.getmembers(importlib.import_module(module), is_error)
    }
    assert {"CredentialsError", "NoPlanError", "StoreError"} < {kind.__name__ for kind in public}
    assert [kind for kind in public if not issubclass(kind, OfferbookError)] == []


def test_every_error_under_the_root_pickles_whole(errors):
    kinds = [kind for kind in errors if issubclass(kind, OfferbookError)]
    assert {"AwsRejectedError", "PublishRefusedError"} < {kind.__name__ for kind in kinds}
    for kind in kinds:
        error = example_of(kind)
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
