"""The record that every output carries, which says what made it and from which inputs."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cnnfd.errors import InputError
from cnnfd.files.digests import sha256, stamp

FORMAT_VERSION = 2


def image_digest() -> str | None:
    """Returns the digest of the container image that this process runs in, or None outside an image.

    Where the image's file cannot be seen from inside, it is a digest of the files that were installed in it.
    """
    of_content = os.environ.get("CNNFD_IMAGE_CONTENT")
    if not of_content:
        return None
    from_submission = os.environ.get("CNNFD_IMAGE_DIGEST")
    if from_submission:
        return from_submission
    image = Path(os.environ.get("APPTAINER_CONTAINER", ""))
    return sha256(image) if image.is_file() else of_content


def provenance(settings: dict[str, Any], inputs: list[Path]) -> dict[str, Any]:
    """Returns the record for an output that was made with these settings from these files, in plain JSON values."""
    record = {
        "format_version": FORMAT_VERSION,
        "cnnfd_version": version("cnnfd"),
        "image_digest": image_digest(),
        "settings": settings,
        "inputs": [stamp(path) for path in inputs],
    }
    return dict(json.loads(json.dumps(record, default=str)))


def require_readable_version(path: Path, found: int) -> None:
    """Refuses the file at `path` if its format version, `found`, is newer than this cnnfd can read."""
    if found > FORMAT_VERSION:
        raise InputError(
            f"{path}: it has format version {found}, and this cnnfd reads up to {FORMAT_VERSION}. Upgrade cnnfd"
        )
