"""What the entries of a task's `file_mounts` and `results` mean.

A task keeps them as written, because they may use variables that get their values at launch.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from catalog.errors import InputError, did_you_mean
from catalog.query.request_syntax import parse_size
from catalog.yaml_files import field_name
from optimizer.job.buckets import Bucket, is_uri, named_bucket, parse_uri

COPY, MOUNT, MOUNT_CACHED = "COPY", "MOUNT", "MOUNT_CACHED"
VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)
_KEYS = ("name", "source", "store", "mode", "persistent", "gb", "region", "_bucket_sub_path")
_TUNING_KEYS = ("type", "config")  # SkyPilot's presets for its own mounts
_SWITCHES = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


class FileMount(NamedTuple):
    """One entry of `file_mounts`."""

    target: str  # on the node: absolute, under `~`, or else in the workdir
    mode: str = COPY
    bucket: Bucket | None = None
    # Local paths, which go to the bucket if there is one. Those of a list keep their own names.
    local: str | tuple[str, ...] | None = None
    is_named: bool = False  # the bucket is made if it does not exist
    persistent: bool = True
    gb: float = 0
    region: str | None = None

    @property
    def is_mounted(self) -> bool:
        return self.mode != COPY


class Result(NamedTuple):
    """One entry of `results`."""

    source: str  # on the first node
    target: str | Bucket
    is_target_a_folder: bool  # so a single file goes inside it


def filled(text: str, variables: Mapping[str, str]) -> str:
    """The text with `$NAME` and `${NAME}` replaced. An unknown name stays as it is written."""
    return VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), text)


def parse_mount(target: str, given: Any, variables: Mapping[str, str]) -> FileMount:
    """Raises InputError, whose message begins with the entry's name."""
    try:
        place = node_path(_text(target, variables))
        if isinstance(given, Mapping):
            return _storage_mount(place, given, variables)
        source = _text(given, variables)
        if is_uri(source):
            return FileMount(place, bucket=parse_uri(source))
        return FileMount(place, local=source)
    except InputError as error:
        raise InputError(f"`file_mounts.{target}`: {error}") from None


def parse_result(source: str, target: str, variables: Mapping[str, str]) -> Result:
    """Raises InputError, whose message begins with the entry's name."""
    try:
        path, place = node_path(_text(source, variables)), _text(target, variables)
        if is_uri(path):
            raise InputError("write the path on the node first, and then where it goes.")
        if "*" in path:
            raise InputError("patterns are not expanded. Name a file or a folder.")
        if not is_uri(place):
            return Result(path, place, place.endswith("/"))
        bucket = parse_uri(place)
        return Result(path, bucket, place.endswith("/") or not bucket.path)
    except InputError as error:
        raise InputError(f"`results.{source}`: {error}") from None


def node_path(text: str) -> str:
    """A path on a node. One that is in the workdir comes back as relative to it."""
    if not text.isprintable():
        raise InputError("the path on the node has a line break or a tab. Rename it.")
    in_workdir = re.fullmatch(r"~/(?:sky_)?workdir(?:/+(.*))?", text)
    return (in_workdir[1] or ".") if in_workdir else text


def unused_keys(given: Any) -> list[str]:
    """The keys of an entry that are valid in SkyPilot, and without effect here."""
    keys = map(field_name, given) if isinstance(given, Mapping) else ()
    return [key for key in keys if key in _TUNING_KEYS]


def asks_to_mount(given: Any, variables: Mapping[str, str]) -> bool:
    """Whether an entry mounts a bucket. This needs no more of it than its mode."""
    if not isinstance(given, Mapping):
        return False
    modes = (value for key, value in given.items() if field_name(key) == "mode" and value)
    return filled(str(next(modes, MOUNT)), variables).strip().upper() != COPY


def _text(given: Any, variables: Mapping[str, str]) -> str:
    if given is None or isinstance(given, Mapping | list | tuple):
        raise InputError("expected one path, URI or name here.")
    for found in VARIABLE.finditer(str(given)):
        if (found[1] or found[2]) not in variables:
            raise InputError(f"{found[0]} is not among the task's `envs`. Add it, or pass --env.")
    text = filled(str(given), variables).strip()
    if not text:
        raise InputError(f"{str(given)!r} comes out empty. Give it a value, as with --env.")
    return text


def _storage_mount(
    target: str, given: Mapping[Any, Any], variables: Mapping[str, str]
) -> FileMount:
    written = {field_name(key): value for key, value in given.items() if value is not None}
    for key in written.keys() - {*_KEYS, *_TUNING_KEYS}:
        hint = did_you_mean(key, _KEYS, 1) or f" The fields are {', '.join(_KEYS[:-1])}."
        raise InputError(f"there is no field `{key[:40]}`.{hint}")
    local: str | tuple[str, ...] | None = None
    if isinstance(written.get("source"), list | tuple):
        local = tuple(_text(path, variables) for path in written.pop("source"))
        if any(map(is_uri, local)):
            raise InputError("a list under `source` takes local paths only.")
    fields = {key: _text(value, variables) for key, value in written.items() if key in _KEYS}

    source, name = fields.get("source"), fields.get("name")
    is_named = not (source and is_uri(source))
    if source and not is_named:
        bucket = parse_uri(source)
        if name not in (None, bucket.name):
            raise InputError("give `name` for a bucket to make, or a URI as `source`, not both.")
    elif name:
        bucket = named_bucket(name, fields.get("store"), fields.get("_bucket_sub_path", ""))
        local = local or source
    else:
        raise InputError("give `name` for a bucket to make, or a bucket's URI as `source`.")

    mode = fields.get("mode", MOUNT).upper().replace("-", "_")
    if mode not in (COPY, MOUNT, MOUNT_CACHED):
        raise InputError(f"`mode` is MOUNT, MOUNT_CACHED or COPY, not {mode[:40]!r}.")
    if mode != COPY and target.rstrip("/") in ("", ".", "~"):
        raise InputError("a bucket cannot be mounted over that folder. Name one inside it.")
    persistent = _SWITCHES.get(fields.get("persistent", "true").lower())
    if persistent is None:
        raise InputError("`persistent` is true or false.")
    gb = parse_size(fields["gb"]).value if "gb" in fields else 0
    return FileMount(target, mode, bucket, local, is_named, persistent, gb, fields.get("region"))
