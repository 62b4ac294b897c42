"""The names of the stores of buckets, which job files and config.yaml must agree on."""

_OTHER_NAMES = {"aws": "s3", "gcp": "gcs", "gs": "gcs", "az": "azure"}


def usual_store_name(written: str) -> str:
    name = written.strip().lower()
    return _OTHER_NAMES.get(name, name)
