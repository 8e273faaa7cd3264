"""An array that stays in its file until some of it is asked for."""

import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnfd.errors import InputError

SMALLEST_MAPPED = 1 << 16  # bytes; a smaller array is quicker to read than to map into memory


def damaged_file(detail: object) -> InputError:
    """Return the error to raise for a damaged CFD file. `detail` says what was found to be wrong."""
    return InputError(f"the file is damaged or cut short ({detail}). Export or copy it again")


@dataclass(frozen=True)
class LazyArray:
    """An array of a known shape, whose values are fetched from `source` each time that they are needed."""

    shape: tuple[int, ...]
    source: Callable[[], Any]  # gives something that can be sliced like an array

    @classmethod
    def of(cls, values: np.ndarray) -> "LazyArray":
        """Wrap an array that is already in memory."""
        return cls(values.shape, lambda: values)

    @classmethod
    def in_file(cls, path: Path, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> "LazyArray":
        """Describe an array that lies in C order at the byte `offset` of a file.

        The file is mapped afresh at each use, so only the pages asked for are read, and they do not pile up.
        """
        count = math.prod(shape)

        def mapped() -> np.ndarray:
            with path.open("rb") as file:
                if offset + count * dtype.itemsize > file.seek(0, 2):
                    raise damaged_file("an array runs past its end")
                if count * dtype.itemsize < SMALLEST_MAPPED:
                    file.seek(offset)
                    return np.frombuffer(file.read(count * dtype.itemsize), dtype).reshape(shape)
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.frombuffer(pages, dtype, count, offset).reshape(shape)

        return cls(shape, mapped)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    def read(self) -> np.ndarray:
        """Return the whole array in its stored type. It may be a read-only view of the file."""
        return np.asarray(self.source()[...])

    def sliced(self, region: tuple[slice, ...]) -> "LazyArray":
        """Return a part of the array, given a slice for each axis, without reading it."""
        shape = tuple(len(range(size)[part]) for size, part in zip(self.shape, region, strict=True))
        return replace(self, shape=shape, source=lambda: self.source()[region])

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Return the values at the flat `indices` (index,), in double precision."""
        source = self.source()
        if isinstance(source, np.ndarray) and source.flags.c_contiguous:
            return source.reshape(-1)[indices].astype(float, copy=False)  # unlike take(), this copies nothing else
        # Other sources can only be sliced, so the smallest box round the values is read.
        positions = np.unravel_index(indices, self.shape)
        box = tuple(slice(along.min(), along.max() + 1) for along in positions)
        return np.asarray(source[box])[tuple(along - along.min() for along in positions)].astype(float)
