import pytest

from catalog.config import load_config
from optimizer.job.buckets import Bucket
from provisioning.storage.choice import with_store
from provisioning.storage.made import MadeBuckets


@pytest.mark.parametrize("key", ["instance_profile", "Instance-Profile"])
def test_a_nodes_identity_picks_the_store_however_its_key_is_written(home, key):
    home.mkdir(parents=True, exist_ok=True)
    (home / "config.yaml").write_text(f"clouds: {{aws: {{{key}: trainer}}}}")
    bucket = with_store(Bucket(None, "checkpoints"), load_config(), {}, (), MadeBuckets(home))
    assert bucket.store == "s3"
