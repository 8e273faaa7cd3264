"""Named arrays with a JSON description, in one safetensors file. Reading it runs no code from it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cnnfd.errors import InputError
from cnnfd.files import write_bytes


def write_arrays(path: Path, arrays: dict[str, np.ndarray], description: dict[str, Any] | None = None) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(contiguous, {"cnnfd": json.dumps(description or {})}))


def read_arrays(path: Path, names: Iterable[str] | None = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys() if names is None else names
            return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["cnnfd"])
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path}: it is damaged, or not written by cnnfd. Copy it again, or delete it") from None
