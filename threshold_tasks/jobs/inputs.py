"""What a run read, in a form that shows whether it has changed since, and whether its writer has finished."""

import re
import time
import zlib
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from threshold_tasks.config import Config
from threshold_tasks.config.fields import IN_MLFLOW, is_address
from threshold_tasks.data import sources
from threshold_tasks.documents import Document
from threshold_tasks.errors import UserError
from threshold_tasks.tracking import provenance

QUIET = 10.0
"""The seconds for which a file must stay unchanged before it counts as whole."""
QUIET_IF_SMALLER = 120.0
"""The same for a file that is clearly smaller than the last one, and so more likely to be unfinished."""
_MAX_HASHED_BYTES = 200_000_000
_STAMPS = ("ETag", "etag", "md5Hash", "generation", "LastModified", "last_modified", "mtime", "created")


class Inputs(Document):
    """`data` is None if the content cannot be known without reading it, as for a URL or a pipe."""

    file: str
    size: int = 0
    data: str | None = None
    config: str


def inputs_of(config: Config) -> Inputs | None:
    """Describe the config and the file that it names as they are now. A frame or a cold start gives None."""
    if (path := config.data.path) is None:
        return None
    settings = [provenance.config_fingerprint(config), config.gate.alias]
    if config.validation.suite:
        settings.append(str(_content(config.validation.suite)))
    if config.objective and (boost := config.objective.boost):
        settings.append(str(boost.lasts(datetime.now(UTC).date(), 0)))
    size, data = _content(path) or (0, None)
    name = provenance.digest(re.sub(r".*/", "", path.partition("?")[0].rstrip("/")).encode())
    return Inputs(file=name, size=size, data=data, config=provenance.digest(" ".join(settings).encode()))


def last_written(path: str | None) -> float | None:
    """When a local file, or any file of a folder or pattern, was last changed."""
    return max((version.modified for version in _local(path).values()), default=None)


def seconds_until_whole(path: str | None, earlier_size: int = 0) -> float:
    """How long a local file must still stay unchanged. An object in a remote store appears only when it is whole."""
    if not (files := _local(path).values()):
        return 0.0
    quiet = QUIET_IF_SMALLER if sum(file.size for file in files) < 0.9 * earlier_size else QUIET
    age = time.time() - max(file.modified for file in files)
    return 0.0 if age < -quiet else max(quiet - age, 0.0)  # A time far in the future is from a clock that is wrong.


def _local(path: str | None) -> dict[Path, sources.Version]:
    try:
        return sources.versions(Path(path)) if path and not is_address(path) else {}
    except UserError, OSError, ValueError:  # Reading the file will say what is wrong with it.
        return {}


def _content(path: str) -> tuple[int, str] | None:
    """The size, and a digest of the content."""
    if is_address(path):
        return None if path.startswith((*IN_MLFLOW, "http")) else _remote_content(path)
    if not (files := _local(path)):
        return None
    size = sum(file.size for file in files.values())
    try:
        stamps = [_checksum(*file) if size <= _MAX_HASHED_BYTES else file[1][:2] for file in files.items()]
    except OSError:
        return None
    return size, provenance.digest(repr(stamps).encode())


@lru_cache(maxsize=1024)
def _checksum(path: Path, version: sources.Version) -> tuple[int, int]:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return version.size, checksum


def _remote_content(path: str) -> tuple[int, str] | None:
    from fsspec.core import url_to_fs

    try:
        system, place = url_to_fs(path)
        system.invalidate_cache()
        found = list(system.find(place, detail=True).values())
    except Exception:  # Each file system has errors of its own, and reading the file will report them.
        return None
    stamps = [[info[key] for key in _STAMPS if key in info][:1] for info in found]
    return (
        (sum(info["size"] for info in found), provenance.digest(repr(stamps).encode()))
        if found and all(stamps)
        else None
    )
