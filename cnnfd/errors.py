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


def exit_status(error: BaseException) -> int:
    """Returns the exit status for an error: 2 if the input was refused, and 1 for anything else."""
    return 2 if isinstance(error, InputError) else 1


def error_text(error: BaseException) -> str:
    """Returns the text to print for an error. It is one line, after a traceback if the error may be a bug in cnnfd."""
    if isinstance(error, KeyboardInterrupt):
        return "cnnfd: interrupted. Run the same command again to continue from here"
    if isinstance(error, InputError | JobError | OSError):
        return f"cnnfd: {error}"
    trace = "".join(traceback.format_exception(error))
    return f"{trace}cnnfd: {type(error).__name__}: {error}"


def listing(names: Iterable[str], limit: int = 12) -> str:
    """Joins names with commas, for a message. Beyond `limit` names it only says how many more there are."""
    every = list(names)
    rest = f" and {len(every) - limit} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + rest


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence, with a leading space, that offers the choice closest to `name`; or "" if none is close."""
    spelling = {choice.lower(): choice for choice in choices}
    # The same words in another order, as in R1.clearance for clearance.R1, are the best match of all.
    close = [choice for choice in spelling if _words(choice) == _words(name)]
    if not close:
        close = get_close_matches(name.lower(), spelling, n=1, cutoff=0.7)
    if not close:
        return ""
    return f" Did you mean '{spelling[close[0]]}'?"


def _words(name: str) -> list[str]:
    return sorted(re.split(r"[\W_]+", name.lower()))
