"""CGNS nodes in ADF, the older container. Every record starts with a four-letter tag, which is checked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from cnnfd.cfd.formats.cgns_tree import Node, decoded
from cnnfd.cfd.stored import Stored, damaged
from cnnfd.errors import InputError

SIGNATURE = b"ADF Database Version"
BLOCK, POINTER, ENTRY, NODE = 4096, 12, 44, 246  # bytes
TAGGED = 4 + POINTER  # a tag and the pointer to the record's end
TYPES = {"C1": "i1", "B1": "u1", "LK": "i1", "I4": "i4", "I8": "i8", "U4": "u4", "U8": "u8", "R4": "f4", "R8": "f8"}


@dataclass(frozen=True)
class AdfFile:
    file: BinaryIO
    size: int
    order: Literal["little", "big"]
    is_binary: bool  # version B stores pointers and dimensions as integers, and version A as hexadecimal text

    @classmethod
    def root(cls, file: BinaryIO, path: Path, root_of: Callable[[Path], Node]) -> "AdfNode":
        header = file.read(146)
        if len(header) < 146 or header[100:101] not in b"LB":
            raise InputError(
                "it is ADF in a number format other than IEEE, or is cut short. Convert it with 'cgnsconvert -h'"
            )
        adf = cls(file, file.seek(0, 2), "little" if header[100:101] == b"L" else "big", header[25:26] != b"A")
        return AdfNode(adf, adf.position(header[134:]), path, root_of)

    def record(self, position: int, tag: bytes, length: int) -> bytes:
        if position + length > self.size:
            raise damaged("a record runs past its end")
        self.file.seek(position)
        if not (content := self.file.read(length)).startswith(tag):
            raise damaged(f"there is no {tag.decode()} record at byte {position}")
        return content

    def number(self, field: bytes) -> int:
        return int.from_bytes(field, self.order) if self.is_binary else _hexadecimal(field)

    def position(self, pointer: bytes) -> int:
        return self.number(pointer[:8]) * BLOCK + self.number(pointer[8:POINTER])


class AdfNode(Node):
    def __init__(self, adf: AdfFile, position: int, path: Path, root_of: Callable[[Path], Node]) -> None:
        super().__init__(path, root_of)
        self.adf, self.header = adf, adf.record(position, b"NoDe", NODE)
        self.kind = decoded(self.header[96:128])[:2].upper()

    def entries(self) -> Iterator[tuple[str, Node]]:
        if count := _hexadecimal(self.header[68:76]):
            table = self.adf.record(self.adf.position(self.header[84:96]), b"SNTb", TAGGED + count * ENTRY)
            for start in range(TAGGED, len(table), ENTRY):
                position = self.adf.position(table[start + 32 : start + ENTRY])
                yield decoded(table[start : start + 32]), AdfNode(self.adf, position, self.path, self.root_of)

    @property
    def label(self) -> str:
        return "" if self.kind == "LK" else decoded(self.header[36:68])

    @cached_property
    def data(self) -> Stored | None:
        adf, chunks = self.adf, _hexadecimal(self.header[226:230])
        if self.kind not in TYPES or not chunks:
            return None
        rank = min(_hexadecimal(self.header[128:130]), 12)
        shape = tuple(adf.number(self.header[130 + 8 * axis :][:8]) for axis in reversed(range(rank)))
        dtype, start = (
            np.dtype(("<" if adf.order == "little" else ">") + TYPES[self.kind]),
            adf.position(self.header[230:242]),
        )
        length = math.prod(shape) * dtype.itemsize
        if length > adf.size:
            raise damaged("an array is larger than the file")
        if chunks == 1:
            if adf.position(adf.record(start, b"DaTa", TAGGED)[4:]) < start + TAGGED + length:
                raise damaged("an array is shorter than its dimensions")
            return Stored.in_file(self.path, start + TAGGED, dtype, shape)

        def joined() -> np.ndarray:
            table, content = adf.record(start, b"DCtb", TAGGED + 2 * POINTER * chunks), bytearray()
            for entry in range(TAGGED, len(table), 2 * POINTER):
                first, end = adf.position(table[entry:]), adf.position(table[entry + POINTER :])
                content += adf.record(
                    first, b"DaTa", TAGGED + min(max(end - first - TAGGED, 0), length - len(content))
                )[TAGGED:]
            if len(content) < length:
                raise damaged("an array is shorter than its dimensions")
            return np.frombuffer(content, dtype).reshape(shape)

        return Stored(shape, joined)

    def link(self) -> tuple[str, str] | None:
        if self.kind != "LK":
            return None
        text = decoded(self.value.tobytes())
        file, _, inside = text.rpartition("|" if "|" in text else ">")
        return file, inside


def _hexadecimal(field: bytes) -> int:
    if not field or set(field) - set(b"0123456789abcdefABCDEF"):
        raise damaged("a number in its structure is unreadable")
    return int(field, 16)
