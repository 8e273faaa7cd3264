"""CGNS nodes in ADF, the older container. Every record starts with a four-letter tag, which is checked."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from cnnfd.cfd.formats.cgns_tree import Node, decoded
from cnnfd.cfd.lazy_array import LazyArray, damaged_file
from cnnfd.errors import InputError

SIGNATURE = b"ADF Database Version"
TYPES = {"C1": "i1", "B1": "u1", "LK": "i1", "I4": "i4", "I8": "i8", "U4": "u4", "U8": "u8", "R4": "f4", "R8": "f8"}
LINK_TYPE = "LK"
MOST_DIMENSIONS = 12

# Sizes, in bytes.
BLOCK = 4096
TAG = 4
NAME = 32
NUMBER = 8
POINTER = 12  # a block's number, and an offset in that block
RECORD_START = TAG + POINTER  # the tag, and a pointer to the record's end
CHILD_ENTRY = NAME + POINTER
FILE_HEADER = 146
NODE_HEADER = 246

# Fields of the file's header.
VERSION = slice(25, 26)
BYTE_ORDER = slice(100, 101)
ROOT_POINTER = slice(134, 146)

# Fields of a node's header.
LABEL = slice(36, 68)
CHILD_COUNT = slice(68, 76)
CHILDREN_POINTER = slice(84, 96)
DATA_TYPE = slice(96, 128)
DIMENSION_COUNT = slice(128, 130)
DIMENSIONS = slice(130, 226)
CHUNK_COUNT = slice(226, 230)
DATA_POINTER = slice(230, 242)


@dataclass(frozen=True)
class AdfFile:
    """An open ADF file, with what its header says about how numbers are stored."""

    file: BinaryIO
    size: int  # bytes
    order: Literal["little", "big"]
    is_binary: bool  # version B stores pointers and dimensions as integers, and version A as hexadecimal text

    @classmethod
    def root(cls, file: BinaryIO, path: Path, root_of: Callable[[Path], Node]) -> "AdfNode":
        """Read the header of `file`, which was just opened from `path`, and return its root node."""
        header = file.read(FILE_HEADER)
        if len(header) < FILE_HEADER or header[BYTE_ORDER] not in b"LB":
            raise InputError(
                "it is ADF in a number format other than IEEE, or is cut short. Convert it with 'cgnsconvert -h'"
            )
        adf = cls(
            file,
            size=file.seek(0, os.SEEK_END),
            order="little" if header[BYTE_ORDER] == b"L" else "big",
            is_binary=header[VERSION] != b"A",
        )
        return AdfNode(adf, adf.position(header[ROOT_POINTER]), path, root_of)

    def record(self, position: int, tag: bytes, length: int) -> bytes:
        """Return `length` bytes from the byte `position` onwards, having checked that they start with `tag`."""
        if position + length > self.size:
            raise damaged_file("a record runs past its end")
        self.file.seek(position)
        content = self.file.read(length)
        if not content.startswith(tag):
            raise damaged_file(f"there is no {tag.decode()} record at byte {position}")
        return content

    def number(self, field: bytes) -> int:
        """Decode a dimension, or one part of a pointer."""
        return int.from_bytes(field, self.order) if self.is_binary else _hexadecimal(field)

    def position(self, pointer: bytes) -> int:
        """Return the byte of the file that the pointer at the start of `pointer` refers to."""
        return self.number(pointer[:NUMBER]) * BLOCK + self.number(pointer[NUMBER:POINTER])


class AdfNode(Node):
    """The node whose header starts at the byte `position` of an ADF file."""

    def __init__(self, adf: AdfFile, position: int, path: Path, root_of: Callable[[Path], Node]) -> None:
        super().__init__(path, root_of)
        self.adf = adf
        self.header = adf.record(position, b"NoDe", NODE_HEADER)
        self.data_type = decoded(self.header[DATA_TYPE])[:2].upper()

    def entries(self) -> Iterator[tuple[str, Node]]:
        """Yield the name and node of each child, without following links."""
        count = _hexadecimal(self.header[CHILD_COUNT])
        if not count:
            return
        table_position = self.adf.position(self.header[CHILDREN_POINTER])
        table = self.adf.record(table_position, b"SNTb", RECORD_START + count * CHILD_ENTRY)
        for start in range(RECORD_START, len(table), CHILD_ENTRY):
            entry = table[start : start + CHILD_ENTRY]
            yield decoded(entry[:NAME]), AdfNode(self.adf, self.adf.position(entry[NAME:]), self.path, self.root_of)

    @property
    def label(self) -> str:
        """The node's type in the standard, such as 'Zone_t'. It is empty for a link."""
        return "" if self.data_type == LINK_TYPE else decoded(self.header[LABEL])

    @cached_property
    def data(self) -> LazyArray | None:
        """The node's array, with its axes in C's order, or None if it has none."""
        adf = self.adf
        chunk_count = _hexadecimal(self.header[CHUNK_COUNT])
        if self.data_type not in TYPES or not chunk_count:
            return None
        rank = min(_hexadecimal(self.header[DIMENSION_COUNT]), MOST_DIMENSIONS)
        sizes = self.header[DIMENSIONS]
        shape = tuple(adf.number(sizes[NUMBER * axis : NUMBER * (axis + 1)]) for axis in reversed(range(rank)))
        dtype = np.dtype(("<" if adf.order == "little" else ">") + TYPES[self.data_type])
        start = adf.position(self.header[DATA_POINTER])
        length = math.prod(shape) * dtype.itemsize
        if length > adf.size:
            raise damaged_file("an array is larger than the file")
        if chunk_count > 1:
            return LazyArray(shape, lambda: np.frombuffer(self._join(start, chunk_count, length), dtype).reshape(shape))
        end = adf.position(adf.record(start, b"DaTa", RECORD_START)[TAG:])
        if end < start + RECORD_START + length:
            raise damaged_file("an array is shorter than its dimensions")
        return LazyArray.in_file(self.path, start + RECORD_START, dtype, shape)

    def _join(self, table_position: int, chunk_count: int, length: int) -> bytearray:
        """Return the `length` bytes of an array that lies in several chunks. A table lists their starts and ends."""
        adf = self.adf
        table = adf.record(table_position, b"DCtb", RECORD_START + 2 * POINTER * chunk_count)
        content = bytearray()
        for entry in range(RECORD_START, len(table), 2 * POINTER):
            start, end = adf.position(table[entry:]), adf.position(table[entry + POINTER :])
            available = max(end - start - RECORD_START, 0)
            wanted = min(available, length - len(content))
            content += adf.record(start, b"DaTa", RECORD_START + wanted)[RECORD_START:]
        if len(content) < length:
            raise damaged_file("an array is shorter than its dimensions")
        return content

    def link(self) -> tuple[str, str] | None:
        """Return a link's file, which is empty for this one, and the path within it. Other nodes give None."""
        if self.data_type != LINK_TYPE:
            return None
        text = decoded(self.value.tobytes())
        file, _, inside = text.rpartition("|" if "|" in text else ">")  # libraries differ in the separator
        return file, inside


def _hexadecimal(field: bytes) -> int:
    if not field or set(field) - set(b"0123456789abcdefABCDEF"):
        raise damaged_file("a number in its structure is unreadable")
    return int(field, 16)
