"""A solver's command line. It is split into words once, and no shell ever sees a case's values."""

import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from cnnfd.errors import InputError, did_you_mean, listing

OWN = ("case", "folder", "inputs", "file", "attempt")  # placeholders besides the table's columns
PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}]+)\}")
OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>.*|&>.*|<|\w+=.*")
# Programs whose argument after such a flag is source code.
INTERPRETER = re.compile(r"(ba|da|z|k|c|tc|fi)?sh|python[\d.]*|perl|ruby|node")
CODE_FLAG = re.compile(r"-[A-Za-z]*c[A-Za-z]*|-e|--command|--eval")


@dataclass(frozen=True)
class SolverCommand:
    words: list[str]

    @classmethod
    def parse(cls, text: str, columns: list[str], base: Path) -> "SolverCommand":
        """Cases run in folders of their own, so words that name files under `base` become absolute."""
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--command: {str(error).lower()}. Balance its quotes") from None
        if not words:
            raise InputError("--command: it is empty. Give the solver's command line")
        known = [*OWN, *columns]
        for index, word in enumerate(words):
            if OPERATOR.fullmatch(word) and (index == 0 or "=" not in word):
                raise InputError(
                    f"--command: '{word}' needs a shell, and none is used. Put it in a script, and name that"
                )
            for name in _placeholders(word):
                if name.lower() not in map(str.lower, known):
                    raise InputError(
                        f"--command: {{{name}}} is no column of the table, nor one of {listing(OWN)}. "
                        f"Correct it, or double the braces if they are the solver's.{did_you_mean(name, known)}"
                    )
                if index == 0 or _is_code(words[:index]):
                    raise InputError(
                        f"--command: {{{name}}} would be run as code. Pass it as an argument of its own, "
                        f"as in: sh -c 'solver \"$1\"' sh {{{name}}}"
                    )
        words = [_anchored(word, base, is_program=index == 0) for index, word in enumerate(words)]
        return cls(words)

    def require_program(self) -> None:
        (program,) = SolverCommand(self.words[:1]).filled({})
        if shutil.which(program) is None:
            raise InputError(f"--command: there is no program '{program}' to run. Check its path and mode")

    def filled(self, values: dict[str, str]) -> list[str]:
        """One pass, so braces in a value stay as they are."""
        lowered = {name.lower(): value for name, value in values.items()}
        return [PLACEHOLDER.sub(lambda m: lowered[m[1].lower()] if m[1] else m[0][0], word) for word in self.words]


def _placeholders(word: str) -> list[str]:
    return [name for name in PLACEHOLDER.findall(word) if name]


def _is_code(before: list[str]) -> bool:
    """Whether the next word is source code: only an interpreter's flags, one of them for code, lead to it."""
    flags: list[str] = []
    for word in reversed(before):
        if INTERPRETER.fullmatch(Path(word).name):
            return any(CODE_FLAG.fullmatch(flag) for flag in flags)
        if not word.startswith("-") and word != "pipefail":
            return False
        flags.append(word)
    return False


def _anchored(word: str, base: Path, is_program: bool) -> str:
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    fixed = PLACEHOLDER.split(value)[0]
    # Of a path with a placeholder, such as meshes/{case}.msh, only the folder can be looked for.
    stem = value if fixed == value else fixed.rpartition("/")[0]
    try:
        path = base / Path(stem).expanduser()
        found = path.exists() if "/" in value else path.is_file() and not is_program
    except (OSError, RuntimeError):  # no path at all: too long, or an unknown ~name
        return word
    if not stem or not found:
        return word
    return option + equals + str(path).replace("{", "{{").replace("}", "}}") + value[len(stem) :]
