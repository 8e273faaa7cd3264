"""A solver's command line. It is split into words once, and no shell ever sees a case's values."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.files import home_expanded

OWN = ("case", "folder", "inputs", "file", "attempt")  # placeholders besides the table's columns
PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}]+)\}")
OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>.*|&>.*|<|\w+=.*")
# Programs that run source code: their name, the start of a flag for code, and the flags that take a value.
INTERPRETERS = (
    (r"(ba|da|z|k|c|tc|fi)?sh", r"-[A-Za-z]*c|--command", r"[-+][A-Za-z]*[oO]|--rcfile|--init-file"),
    (r"python[\d.]*", r"-[A-VYZa-z]*c", r"-[WX]"),
    (r"perl|ruby|node", r"-[A-HJ-LN-Za-z]*[eE]|-p$|--eval|--print", r"-[Ir]|--require"),
)


@dataclass(frozen=True)
class SolverCommand:
    typed: list[str]
    words: list[str]  # with paths that hold in any folder
    copied: list[Path]  # into each attempt's folder

    @classmethod
    def parse(cls, text: str, columns: list[str] | None, base: Path, own_files: list[str]) -> "SolverCommand":
        """Cases run in folders of their own, which hold `own_files`. `columns` is None while the table is awaited.

        Paths and scripts under `base` become absolute. A bare name may be one that the solver writes, so each
        attempt gets its own copy of that file.
        """
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--command: {str(error).lower()}. Balance its quotes") from None
        if not words:
            raise InputError("--command: it is empty. Give the solver's command line")
        known, (code, scripts) = [*OWN, *(columns or [])], _code_and_scripts(words)
        for index, word in enumerate(words):
            if OPERATOR.fullmatch(word) and (index == 0 or "=" not in word):
                raise InputError(
                    f"--command: '{word}' needs a shell, and none is used. Put it in a script, and name that"
                )
            for name in _placeholders(word):
                if columns is not None and name.lower() not in map(str.lower, known):
                    raise InputError(
                        f"--command: {{{name}}} is no column of the table, nor one of {listing(OWN)}. "
                        f"Correct it, or double the braces if they are the solver's.{did_you_mean(name, known)}"
                    )
                if index == 0 or index in code:
                    raise InputError(
                        f"--command: {{{name}}} would be run as code. Pass it as an argument of its own, "
                        f"as in: sh -c 'solver \"$1\"' sh {{{name}}}"
                    )
        placed, copied = list(words), []
        for index, word in enumerate(words):
            value = word.partition("=")[2] if word.startswith("-") else word
            if index in code or Path(value) in map(Path, own_files):
                continue
            if "/" in value or index in scripts:
                placed[index] = word.removesuffix(value) + _anchored(value, base)
            elif index and os.path.isfile(base / value):  # noqa: PTH113, since Path's raises for a long word
                copied.append(base / value)
        return cls(words, placed, copied)

    def require_program(self) -> None:
        (program,) = filled(self.words[:1], {})
        if shutil.which(program) is None:
            raise InputError(f"--command: there is no program '{program}' to run. Check its path and mode")


def filled(words: list[str], values: dict[str, str]) -> list[str]:
    """One pass, so braces in a value stay as they are."""
    lowered = {name.lower(): value for name, value in values.items()}
    return [PLACEHOLDER.sub(lambda m: lowered[m[1].lower()] if m[1] else m[0][0], word) for word in words]


def _placeholders(word: str) -> list[str]:
    return [name for name in PLACEHOLDER.findall(word) if name]


def _code_and_scripts(words: list[str]) -> tuple[set[int], set[int]]:
    """The places of the words that an interpreter takes for source code, and for the name of a script."""
    code, scripts = set[int](), set[int]()
    for start, (name, for_code, with_value) in product(range(len(words)), INTERPRETERS):
        if not re.fullmatch(name, Path(words[start]).name):
            continue
        index, has_code = start + 1, False
        while index < len(words):
            if words[index].startswith(("-", "+")):
                if re.match(for_code, words[index]):
                    has_code = True
                    code.add(index)  # it may be attached
                index += 2 if re.fullmatch(with_value, words[index]) else 1
                continue
            (code if has_code else scripts).add(index)
            index += 1
            if not has_code or words[index : index + 1] not in (["-e"], ["-E"]):
                break
    return code, scripts


def _anchored(value: str, base: Path) -> str:
    # Of a path with a placeholder, such as meshes/{case}.msh, only the folder can be looked for.
    fixed = PLACEHOLDER.split(value)[0]
    stem = value if fixed == value else fixed.rpartition("/")[0]
    path = base / home_expanded(Path(stem))
    if not stem or not os.path.exists(path):  # noqa: PTH110
        return value
    return str(path).replace("{", "{{").replace("}", "}}") + value[len(stem) :]
