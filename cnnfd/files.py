"""Reading users' text, and writing outputs that are whole or absent and say where they came from."""

import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cnnfd.errors import InputError

FORMAT_VERSION = 1
RECORD = "cnnfd.json"


def read_text(path: Path, limit: int) -> str:
    """The text of a user's file of at most `limit` megabytes."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path")
    if path.stat().st_size > limit * 2**20:
        raise InputError(f"{path}: it is larger than the limit of {limit} MB. Check the path, or split it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text. Save it as such (in Excel, 'CSV UTF-8')") from None


def home_expanded(path: Path) -> Path:
    """A leading ~name that is no user's stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path`, in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class PatientFile(io.FileIO):
    """Keeps a failed write's error for later. HDF5 crashes the process when it cannot close a file on a full disk."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = OSError(error.errno, error.strerror, str(self.name))
        return len(whole)

    def raise_if_failed(self) -> None:
        if self.error:
            raise self.error

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        self.raise_if_failed()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, default=str) + "\n").encode())


def digest(*parts: Any) -> str:
    """A short key for arrays and JSON-like values."""
    hasher = hashlib.sha256()
    for part in parts:
        is_array = hasattr(part, "tobytes")
        hasher.update(part.tobytes() if is_array else json.dumps(part, sort_keys=True, default=str).encode())
    return hasher.hexdigest()[:24]


def file_name(label: str) -> str:
    """The label, if any file system keeps it apart from all others; else a tamed form with a digest."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,79}", label):
        return label
    return f"{re.sub(r'[^A-Za-z0-9_]+', '_', label)[:60]}+{digest(label)[:10]}"


def stamp(path: Path) -> dict[str, Any]:
    """Identifies a file without reading it."""
    if path.is_dir():
        return {"path": str(path), "files": digest([stamp(file) for file in sorted(path.iterdir()) if file.is_file()])}
    if not path.is_file():
        return {"path": str(path)}
    status = path.stat()
    return {"path": str(path), "size": status.st_size, "modified_ns": status.st_mtime_ns}


@cache
def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def image_digest() -> str | None:
    """That of the image file or, where that cannot be seen from inside, of the files that were installed in it."""
    if not (content := os.environ.get("CNNFD_IMAGE_CONTENT")):
        return None
    image = Path(os.environ.get("APPTAINER_CONTAINER", ""))
    return os.environ.get("CNNFD_IMAGE_DIGEST") or (sha256(image) if image.is_file() else content)


def provenance(settings: dict[str, Any], inputs: list[Path]) -> dict[str, Any]:
    record = {
        "format_version": FORMAT_VERSION,
        "cnnfd_version": version("cnnfd"),
        "image_digest": image_digest(),
        "settings": settings,
        "inputs": [stamp(path) for path in inputs],
    }
    return dict(json.loads(json.dumps(record, default=str)))


def require_readable_version(path: Path, found: int) -> None:
    if found > FORMAT_VERSION:
        raise InputError(
            f"{path}: it has format version {found}, and this cnnfd reads up to {FORMAT_VERSION}. Upgrade cnnfd"
        )


def refuse_overwrite(path: Path) -> InputError:
    return InputError(
        f"{path}: it exists, and is not an earlier output of this job. Choose another output, or pass --overwrite"
    )


def refuse_input_as_output(inputs: list[Path], outputs: list[Path]) -> None:
    written = {path.resolve() for path in outputs}
    for path in inputs:
        if path.resolve() in written:
            raise InputError(f"{path}: the job would write over this input. Choose another output")


def require_folder(path: Path) -> None:
    """Refuses a path that cannot become a folder."""
    blocking = next(place for place in (path, *path.parents) if place.exists())
    if not blocking.is_dir():
        raise InputError(f"{blocking}: it is a file, where the output needs a folder. Choose another output")


class OutputFolder:
    """A job's folder. It replaces the files of that job's earlier runs, and no others unless asked."""

    def __init__(self, path: Path, job: str, names: list[str], overwrite: bool) -> None:
        require_folder(path)
        self.path, self.job, self.names = path, job, names
        try:
            self._record = json.loads((path / RECORD).read_bytes())
        except FileNotFoundError:
            self._record = {}
        except ValueError:
            raise InputError(f"{path / RECORD}: it is damaged. Delete it and pass --overwrite") from None
        listed = self._record.get(job, {}).get("files", [])
        self._earlier = [name for name in listed if Path(name).name == name]
        for name in names:
            if (path / name).exists() and name not in self._earlier and not overwrite:
                raise refuse_overwrite(path / name)

    def claim(self, record: dict[str, Any], keep: Collection[str] = ()) -> None:
        """Clears out the earlier run, so that the folder never holds a mixture of two."""
        for name in set(self._earlier) - set(keep):
            (self.path / name).unlink(missing_ok=True)
        write_json(self.path / RECORD, self._record | {self.job: record | {"files": self.names}})
