"""The tree of named, labelled nodes that a CGNS file is, in either of its containers."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from cnnfd.cfd.stored import Stored, damaged
from cnnfd.errors import InputError

MOST_LINKS = 20
LARGEST_LABEL = 1 << 20  # values in a node that is read whole as a description


class Node(ABC):
    def __init__(self, path: Path, root_of: Callable[[Path], "Node"]) -> None:
        self.path, self.root_of = path, root_of

    @abstractmethod
    def entries(self) -> Iterator[tuple[str, "Node"]]: ...

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def data(self) -> Stored | None:
        """Its axes are in C's order, the reverse of the standard's."""

    @abstractmethod
    def link(self) -> tuple[str, str] | None:
        """The file, which is empty for this one, and the path in it."""

    @cached_property
    def _by_label(self) -> dict[str, dict[str, "Node"]]:
        children: dict[str, dict[str, Node]] = defaultdict(dict)
        for name, child in self.entries():
            try:
                child = child.followed()
            except InputError as error:
                children[BROKEN][f"'{name}' {error}"] = child  # it matters only if it is needed
            else:
                children[child.label][name] = child
        return children

    def children(self, label: str) -> dict[str, "Node"]:
        return self._by_label[label]

    def child(self, label: str) -> "Node | None":
        return next(iter(self.children(label).values()), None)

    def followed(self, depth: int = 0) -> "Node":
        if self.label or (link := self.link()) is None:
            return self
        file, inside = link
        # Solvers store the path that the grid had where they ran; a copy keeps it beside the solution.
        places = [self.path.parent / file, self.path.parent / Path(file).name] if file else [self.path]
        if depth > MOST_LINKS or not (found := [place for place in places if place.is_file()]):
            raise InputError(f"links to {file or 'itself'}, which is not beside the file")
        node = self.root_of(found[0])
        for name in filter(None, inside.split("/")):
            if (step := next((child for key, child in node.entries() if key == name), None)) is None:
                raise InputError(f"links to {inside} in {file or 'the file'}, which has no such node")
            node = step.followed(depth + 1)
        return node

    @cached_property
    def value(self) -> np.ndarray:
        if self.data is None or self.data.size > LARGEST_LABEL:
            raise damaged(f"a {self.label} node has no usable value")
        return self.data.read()

    def text(self, label: str) -> str | None:
        """That of the first child with the label."""
        child = self.child(label)
        return None if child is None or child.data is None else decoded(child.value.tobytes())

    def arrays(self) -> dict[str, Stored]:
        return {name: node.data for name, node in self.children("DataArray_t").items() if node.data is not None}


BROKEN = "broken link"


def decoded(characters: bytes) -> str:
    return characters.decode("latin-1").replace("\0", " ").strip()
