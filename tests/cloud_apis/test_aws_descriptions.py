"""Our quicker way to load the SDK's descriptions gives what its own does."""

import json
import subprocess
import sys

import pytest
from botocore.exceptions import UnknownServiceError
from botocore.loaders import create_loader

from cloud_apis.aws.descriptions import shared_loader


@pytest.mark.parametrize("kind", ["service-2", "endpoint-rule-set-1"])
@pytest.mark.parametrize("service", ["sts", "sso", "service-quotas"])
def test_a_description_is_the_sdks_own_in_the_same_order(service, kind):
    ours = shared_loader(None).load_service_model(service, kind)
    assert json.dumps(ours) == json.dumps(create_loader().load_service_model(service, kind))


def test_a_users_own_description_is_preferred(tmp_path):
    own = tmp_path / "sts" / "2099-01-01" / "service-2.json"
    own.parent.mkdir(parents=True)
    own.write_text('{"version": "é"}', encoding="utf-8")
    assert shared_loader(str(tmp_path)).load_service_model("sts", "service-2") == {"version": "é"}


def test_a_missing_description_raises_what_the_sdk_falls_back_on():
    with pytest.raises(UnknownServiceError) as ours:
        shared_loader(None).load_service_model("sts", "waiters-2")
    with pytest.raises(UnknownServiceError) as its_own:
        create_loader().load_service_model("sts", "waiters-2")
    assert str(ours.value) == str(its_own.value)


def test_the_driver_loads_nothing_that_a_launch_does_not_use():
    program = "import sys, provisioning.drivers.aws; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"requests", "pathspec", "provisioning.launcher.driving"} & set(loaded)
