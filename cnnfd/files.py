"""Reading users' text, and writing outputs that are whole or absent and say where they came from."""

import codecs
import errno
import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from cnnfd.errors import InputError, NoRoomError, listing, notify

FORMAT_VERSION = 1
RECORD = "cnnfd.json"
EARLIER = "earlier"  # the subfolder for files that a rerun must neither lose nor mix with its own
ENCODINGS = ["utf-8", "windows-1252"]  # tried in this order, unless a byte-order mark names another, such as UTF-16
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_text(path: Path, limit: int) -> str:
    """The text of a user's file of at most `limit` megabytes, with every line ending as a newline."""
    from bs4 import UnicodeDammit

    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path")
    if path.stat().st_size > limit * 2**20:
        raise InputError(f"{path}: it is larger than the limit of {limit} MB. Check the path, or split it")
    content = path.read_bytes()
    if content in (b"", codecs.BOM_UTF8):
        return ""  # which the library would report as a failure
    decoded = UnicodeDammit(content, user_encodings=ENCODINGS)
    if decoded.unicode_markup is None or decoded.contains_replacement_characters:
        raise InputError(f"{path}: it is not text in UTF-8, UTF-16 or Windows-1252. In Excel, save it as 'CSV UTF-8'")
    return decoded.unicode_markup.replace("\r\n", "\n").replace("\r", "\n")


def home_expanded(path: Path) -> Path:
    """A leading ~name that is no user's stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@dataclass
class _Replacement:
    """The files of an `all_or_nothing` block."""

    paths: set[Path]  # absolute
    temporaries: dict[Path, Path] = field(default_factory=dict)  # of those that have been written
    last_steps: list[Callable[[], None]] = field(default_factory=list)  # to run just before the renaming


_replacement: ContextVar[_Replacement | None] = ContextVar("replacement", default=None)


@contextmanager
def all_or_nothing(*paths: Path) -> Iterator[None]:
    """Puts several files in place together when the block succeeds, and leaves their old versions if it fails.

    It covers `paths`, and the results of each `OutputFolder` that is claimed in the block. Until the block ends,
    those paths still lead to the old files.
    """
    replacement = _Replacement({path.absolute() for path in paths})
    token = _replacement.set(replacement)
    try:
        yield
        for step in replacement.last_steps:
            step()
        # A folder's record is written last. It goes in first, so that it lists every file that may be there.
        for path, temporary in reversed(replacement.temporaries.items()):
            temporary.replace(path)
    finally:
        _replacement.reset(token)
        for temporary in replacement.temporaries.values():
            temporary.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path`, in one step, if the block succeeds. `all_or_nothing` delays that step."""
    temporary, replacement = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp"), _replacement.get()
    try:
        with explaining_full_disk(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            sync(temporary)
            if replacement and path.absolute() in replacement.paths:
                if superseded := replacement.temporaries.get(path.absolute()):
                    superseded.unlink()
                replacement.temporaries[path.absolute()] = temporary.absolute()
            else:
                temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def remove_temporaries(folder: Path, names: Collection[str]) -> None:
    """Removes what a killed job left of the files with these names. The caller must hold the output's lock."""
    wanted = set(names)
    for file in folder.glob(".*.????????.tmp"):
        if file.name[1:].rsplit(".", 2)[0] in wanted:
            file.unlink(missing_ok=True)


@contextmanager
def explaining_full_disk(folder: Path) -> Iterator[None]:
    """Turns any library's error for a full disk or quota into a `NoRoomError` that names the folder."""
    try:
        yield
    except NoRoomError:
        raise
    except Exception as error:
        # polars gives the system's words, but not its error number.
        for cause in map(os.strerror, NO_ROOM):
            if cause in str(error):
                raise NoRoomError(
                    f"{folder}: there is no room to write there ({cause}). Earlier results are as they were. "
                    "Make room, and run the same command again"
                ) from None
        raise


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
        """`names` are the files that this run will write. Refuses the folder if one of them is somebody else's."""
        require_folder(path)
        self.path, self.job, self.names = path, job, names
        own = set(self._earlier_files())
        for name in names:
            if (path / name).exists() and name not in own and not overwrite:
                raise refuse_overwrite(path / name)

    def claim(self, record: dict[str, Any], keep: Collection[str] = ()) -> None:
        """Call it before writing the results. They replace the earlier run's together, when the job succeeds.

        Until then they cannot be read back, and `record` is not in the folder. The files in `keep` are the
        exception: a job that resumes from them, as training does, replaces each as it goes.
        """
        if keep:
            self._write_record(record | {"files": self.names})
            return
        replacement = _replacement.get()
        assert replacement, "a folder is claimed inside an all_or_nothing block, which Job.run opens"
        remove_temporaries(self.path, [*self.names, RECORD])
        replacement.paths |= {(self.path / name).absolute() for name in (*self.names, RECORD)}
        replacement.last_steps.append(partial(self._finish, record, replacement.temporaries))

    def _finish(self, record: dict[str, Any], temporaries: dict[Path, Path]) -> None:
        """Writes the record, and moves aside the earlier results that this run would otherwise lose or mix with."""
        paths = {name: (self.path / name).absolute() for name in self.names}
        versions = {name: _version(temporaries.get(path, path)) for name, path in paths.items()}
        as_written = self._records().get(self.job, {}).get("versions", {})
        earlier = [name for name in self._earlier_files() if (self.path / name).is_file()]
        extra = [name for name in earlier if name not in paths]
        edited = [
            name
            for name in earlier
            if name in paths and name in as_written and as_written[name] != _version(self.path / name)
        ]
        self._write_record(record | {"files": self.names, "versions": versions})
        if not extra and not edited:
            return
        store = next(folder for number in count(1) if not (folder := self.path / EARLIER / str(number)).exists())
        with explaining_full_disk(self.path):
            store.mkdir(parents=True)
        for name in (*extra, *edited):
            (self.path / name).rename(store / name)
        if extra:
            notify(f"Moved {listing(extra)} to {store}: an earlier run's results, which this run does not write.")
        if edited:
            notify(f"Moved {listing(edited)} to {store}: results that were changed after cnnfd wrote them.")

    def _records(self) -> dict[str, Any]:
        """That of each job that has written here, by the job's name."""
        try:
            records = json.loads((self.path / RECORD).read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            records = None
        if not isinstance(records, dict):
            raise InputError(f"{self.path / RECORD}: it is damaged. Delete it and pass --overwrite")
        return records

    def _earlier_files(self) -> list[str]:
        listed = self._records().get(self.job, {}).get("files", [])
        return [name for name in listed if Path(name).name == name]

    def _write_record(self, record: dict[str, Any]) -> None:
        write_json(self.path / RECORD, self._records() | {self.job: record})


def _version(path: Path) -> list[int | None]:
    """A file's size and time stamp, which renaming does not change."""
    found = stamp(path)
    return [found.get("size"), found.get("modified_ns")]
