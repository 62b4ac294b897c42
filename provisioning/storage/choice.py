"""Which store has a bucket that a task only names.

A relaunch on another cloud must find the same bucket, so this never depends on the plan.
"""

from collections.abc import Collection, Mapping

from catalog.config import Config
from optimizer.job.buckets import Bucket
from provisioning.errors import PrecheckError
from provisioning.storage.access import IDENTITY_SETTINGS, stores_in
from provisioning.storage.made import MadeBuckets

_STORES_BY_VARIABLE = {
    "AWS_SECRET_ACCESS_KEY": "s3",
    "AZURE_STORAGE_KEY": "azure",
    "AZURE_STORAGE_SAS_TOKEN": "azure",
}
_FIELDS_WITH_A_WAY_IN = ("access_key_from", "key_file", "key_from", "sas_from", "node_identity")


def with_store(
    bucket: Bucket,
    config: Config,
    variables: Mapping[str, str],
    clouds: Collection[str],
    made: MadeBuckets,
) -> Bucket:
    """Raises PrecheckError if no store, or more than one, is the likeliest.

    Args:
        clouds: those to which the task keeps itself, if any.
    """
    if bucket.store:
        return bucket
    settings = stores_in(config)
    with_keys = {store for name, store in _STORES_BY_VARIABLE.items() if variables.get(name)}
    for store, section in settings.items():
        if any(getattr(section, name, None) for name in _FIELDS_WITH_A_WAY_IN):
            with_keys.add(store)
    with_identity = {
        store
        for store, (cloud, setting) in IDENTITY_SETTINGS.items()
        if config.setting(cloud, setting) and (not clouds or cloud in clouds)
    }
    for stores in (
        {record.store for record in made.records() if record.name == bucket.name},
        {store for store, section in settings.items() if section.default},
        with_keys | with_identity,
    ):
        if len(stores) == 1:
            return bucket._replace(store=stores.pop())
        if stores:
            raise PrecheckError(
                f"The bucket {bucket.name} could be in {' or '.join(sorted(stores))}. "
                "Give it a `store`, or set `default: true` for one under `storage` in config.yaml."
            )
    raise PrecheckError(
        f"Nodes have no way into the bucket {bucket.name}. Put AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY under the task's `secrets`, name keys under `storage` in "
        "config.yaml, or give nodes an identity, as with `clouds.aws.instance_profile`."
    )
