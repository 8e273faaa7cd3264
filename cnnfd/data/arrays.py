"""Named arrays with a JSON description, in one safetensors file. Reading it runs no code from it."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cnnfd.errors import InputError
from cnnfd.files import write_bytes


def write_arrays(path: Path, arrays: dict[str, np.ndarray], description: dict[str, Any] | None = None) -> None:
    """Stores the arrays and their description, with a checksum of each."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description or {})
    checksums = {
        "description": zlib.crc32(text.encode()),
        "arrays": {name: _checksum(array) for name, array in contiguous.items()},
    }
    write_bytes(path, save(contiguous, {"cnnfd": text, "checksums": json.dumps(checksums)}))


def read_arrays(path: Path, names: Iterable[str] | None = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays with these `names`, by default all, and the description. A damaged file is refused."""
    try:
        with safe_open(path, "numpy") as file:
            stored, metadata = file.keys(), file.metadata()
            arrays = {name: file.get_tensor(name) for name in (stored if names is None else names)}
        if _is_whole(arrays, stored, metadata):
            return arrays, json.loads(metadata["cnnfd"])
    except (SafetensorError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{path}: it is damaged, or not written by cnnfd. Copy it again, or delete it")


def _is_whole(arrays: dict[str, np.ndarray], stored: list[str], metadata: dict[str, str]) -> bool:
    if metadata.keys() == {"cnnfd"}:
        # Files of cnnfd 0.1.0 have no checksums. A model's last bytes say which inputs it learnt from, and it learnt
        # from some, so those show whether a copy was cut short and padded with zeros.
        return "inputs/learnt" not in arrays or bool(arrays["inputs/learnt"].any())
    checksums = json.loads(metadata["checksums"])
    return (
        checksums["description"] == zlib.crc32(metadata["cnnfd"].encode())
        and set(checksums["arrays"]) == set(stored)
        and all(checksums["arrays"][name] == _checksum(array) for name, array in arrays.items())
    )


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(f"{array.dtype.str}{array.shape}".encode()))
