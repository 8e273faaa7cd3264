"""An array that stays in its file until some of it is asked for."""

import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnfd.errors import InputError

WORTH_MAPPING = 1 << 16  # bytes


def damaged(detail: object) -> InputError:
    return InputError(f"the file is damaged or cut short ({detail}). Export or copy it again")


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    source: Callable[[], Any]  # gives something that can be sliced like an array

    @classmethod
    def of(cls, values: np.ndarray) -> "Stored":
        return cls(values.shape, lambda: values)

    @classmethod
    def in_file(cls, path: Path, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> "Stored":
        """Mapped afresh at each use, so that only the pages asked for are read, and they do not pile up."""
        count = math.prod(shape)

        def mapped() -> np.ndarray:
            with path.open("rb") as file:
                if offset + count * dtype.itemsize > file.seek(0, 2):
                    raise damaged("an array runs past its end")
                if count * dtype.itemsize < WORTH_MAPPING:
                    file.seek(offset)
                    return np.frombuffer(file.read(count * dtype.itemsize), dtype).reshape(shape)
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.frombuffer(pages, dtype, count, offset).reshape(shape)

        return cls(shape, mapped)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> np.ndarray:
        return np.asarray(self.source()[...])

    def inner(self, region: tuple[slice, ...]) -> "Stored":
        shape = tuple(len(range(size)[part]) for size, part in zip(self.shape, region, strict=True))
        return replace(self, shape=shape, source=lambda: self.source()[region])

    def take(self, indices: np.ndarray) -> np.ndarray:
        """By flat index, in double precision."""
        source = self.source()
        if isinstance(source, np.ndarray) and source.flags.c_contiguous:
            return source.reshape(-1)[indices].astype(float, copy=False)  # unlike take(), this copies nothing else
        places = np.unravel_index(indices, self.shape)
        box = tuple(slice(place.min(), place.max() + 1) for place in places)
        return np.asarray(source[box])[tuple(place - place.min() for place in places)].astype(float)
