"""The errors that users can cure, and the words that help them to."""

import re
import sys
import traceback
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The input was refused. The message names the file, the place and the cure; the exit status is 2."""


class JobError(RuntimeError):
    """The job could not be finished, for a cause that the message gives. The exit status is 1."""


class NoRoomError(OSError):
    """A disk or a quota is full. The exit status is 1."""


def notify(text: str) -> None:
    """Tells the user of a decision that was made for them, on standard error."""
    print(text, file=sys.stderr)


def account_of(error: BaseException) -> str:
    """What to print for an error: one line, after a traceback if it may be a fault of ours."""
    if isinstance(error, KeyboardInterrupt):
        return "cnnfd: interrupted. The same command continues from here"
    if isinstance(error, InputError | JobError | OSError):
        return f"cnnfd: {error}"
    return f"{''.join(traceback.format_exception(error))}cnnfd: {type(error).__name__}: {error}"


def listing(names: Iterable[str], limit: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    every = list(names)
    rest = f" and {len(every) - limit} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + rest


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, with a leading space; empty if none is close."""
    spelling = {choice.lower(): choice for choice in choices}
    reordered = [choice for choice in spelling if _words(choice) == _words(name)]
    close = reordered or get_close_matches(name.lower(), spelling, n=1, cutoff=0.7)
    return f" Did you mean '{spelling[close[0]]}'?" if close else ""


def _words(name: str) -> list[str]:
    return sorted(re.split(r"[\W_]+", name.lower()))
