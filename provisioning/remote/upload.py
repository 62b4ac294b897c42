"""The local files that a task sends, less what their ignore files leave out."""

import errno
import os
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from catalog.files import read_text
from provisioning import clock
from provisioning.errors import PrecheckError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_BYTES = 2 << 30
MAX_FILES = 200_000
MAX_DEPTH = 100
_IGNORE_FILES = (".offerbookignore", ".skyignore", ".gitignore")  # the first found in each folder

Rules = list[tuple[str, "GitIgnoreSpec"]]  # each with the prefix of the names in its folder


class Upload(NamedTuple):
    """Local files, and the folder on a node that they go to."""

    source: Path
    folder: str
    files: dict[str, Path]  # by their paths in that folder


def local_path(text: str, field: str) -> Path:
    """Raises PrecheckError, which names `field`, if there is no such file or folder."""
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if not (os.path.isdir(path) or os.path.isfile(path)):
        raise PrecheckError(f"There is no file or folder {path}. Check {field}.")
    return path


def workdir_upload(workdir: str) -> Upload:
    """Raises PrecheckError."""
    root = Path(os.path.expanduser(workdir)).absolute()
    if not os.path.isdir(root):
        raise PrecheckError(f"The workdir {root} is not a folder. Check `workdir`.")
    return Upload(root, ".", _files_in(root, MAX_BYTES))


def mount_upload(source: str, target: str) -> Upload:
    """A folder's contents go into the target, and a file becomes it. Raises PrecheckError."""
    path = local_path(source, f"`file_mounts.{target}`")
    if path.is_dir():
        return Upload(path, target, _files_in(path, MAX_BYTES))
    folder, name = (target, "") if target in (".", "~") else posixpath.split(target)
    _check_limits(path, path.stat().st_size, 1, MAX_BYTES)
    return Upload(path, folder or ".", {name or path.name: path.resolve()})


def files_by_key(sources: str | tuple[str, ...]) -> dict[str, Path]:
    """The files for a bucket. One folder gives its contents; a list's paths keep their names."""
    found: dict[str, Path] = {}
    for source in [sources] if isinstance(sources, str) else sources:
        path = local_path(source, "`source`")
        prefix = "" if isinstance(sources, str) else f"{path.name}/"
        if path.is_dir():
            found |= {prefix + key: file for key, file in _files_in(path, None).items()}
        else:
            found[path.name] = path
    return {key: file for key, file in found.items() if file.is_file()}


def _files_in(root: Path, max_bytes: int | None) -> dict[str, Path]:
    found = {}
    size = 0
    try:
        for name, entry in _walk(root, "", []):
            found[name] = root / name
            size += entry.stat(follow_symlinks=False).st_size
            _check_limits(root, size, len(found), max_bytes)
            if not (os.access(entry, os.R_OK) or entry.is_symlink()):
                raise PermissionError(errno.EACCES, "Permission denied", entry.path)
    except OSError as error:
        raise _unreadable(error) from None
    return found


def _check_limits(root: Path, size: int, count: int, max_bytes: int | None) -> None:
    if (max_bytes and size > max_bytes) or count > MAX_FILES:
        limit = f"{max_bytes >> 30} GiB or " if max_bytes else ""
        raise PrecheckError(
            f"{root} is over the limit of {limit}{MAX_FILES:,} files. List its data in "
            ".offerbookignore, and mount that from a bucket or fetch it in `setup`."
        )


def pack(files: Mapping[str, Path], archive: IO[bytes]) -> None:
    """Write the files, by their names, to a gzipped tar archive. Raises PrecheckError."""

    def as_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    try:
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            for name, path in files.items():
                clock.raise_if_cancelled()
                if os.path.lexists(path):  # some may have gone since the check
                    tar.add(path, name, recursive=False, filter=as_any_user)
    except OSError as error:
        raise _unreadable(error) from None


def _unreadable(error: OSError) -> PrecheckError:
    return PrecheckError(
        f"Cannot pack {error.filename or 'the files'}: {error.strerror}. "
        "Fix that, or list it in .offerbookignore."
    )


def _walk(folder: Path, prefix: str, rules: Rules) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each entry with its path from the root. `prefix` is the folder's own, with a last slash."""
    if prefix.count("/") > MAX_DEPTH:
        raise PrecheckError(f"{folder} is over {MAX_DEPTH} folders deep. Flatten or ignore it.")
    own_rules = _own_ignore_rules(folder)
    if own_rules is not None:
        rules = [(prefix, own_rules), *rules]
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or _is_ignored(name, is_folder, rules):
            continue
        if is_folder or entry.is_symlink() or entry.is_file():
            yield name, entry
        if is_folder:
            yield from _walk(folder / entry.name, f"{name}/", rules)


def _own_ignore_rules(folder: Path) -> "GitIgnoreSpec | None":
    for name in _IGNORE_FILES:
        path = folder / name
        if path.is_file():
            from pathspec import GitIgnoreSpec  # slow to load, and most commands send no files

            try:
                return GitIgnoreSpec.from_lines(read_text(path, 1 << 20).splitlines())
            except ValueError as error:
                raise PrecheckError(f"Cannot use {path}: {error}. Fix that line.") from None
    return None


def _is_ignored(name: str, is_folder: bool, rules: Rules) -> bool:
    """The nearest ignore file that has a say decides."""
    for prefix, spec in rules:
        relative_path = name.removeprefix(prefix)
        verdict = spec.check_file(f"{relative_path}/" if is_folder else relative_path).include
        if verdict is not None:
            return verdict
    return False
