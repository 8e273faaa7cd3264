"""Reading a job's settings class: the option names, the help texts, and messages for refused values."""

import ast
import dataclasses
import inspect
from itertools import pairwise
from typing import cast

from pydantic import ValidationError

from cnnfd.errors import did_you_mean, listing

UNKNOWN_SETTING = "unexpected_keyword_argument"  # this and the next are pydantic's names for kinds of error
WRONG_TYPE = ("path_type", "is_instance_of", "dict_type", "mapping_type")


def flags(setting: str) -> list[str]:
    """Returns a setting's command-line options, shortest first. For example, `max_failed` has `--max-failed`."""
    if setting == "output":
        return ["-o", "--output"]
    return ["--" + setting.replace("_", "-")]


def read_descriptions(settings_class: type) -> dict[str, str]:
    """Returns the docstring of each setting, as one line, by the setting's name.

    They are read from the source, because pydantic's own reader misses those of inherited settings.
    """
    descriptions: dict[str, str] = {}
    for owner in settings_class.__mro__[:-1]:
        definition = cast(ast.ClassDef, ast.parse(inspect.getsource(owner)).body[0])
        for statement, following in pairwise(definition.body):
            if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                docstring = ast.literal_eval(following.value)
                # A class comes before its parents here, so its own description is the one that stays.
                descriptions.setdefault(ast.unparse(statement.target), " ".join(docstring.split()))
    return descriptions


def explain_refusal(settings_class: type, error: ValidationError) -> str:
    """Returns a message about the first of the problems that pydantic found in a job's settings."""
    # A misspelt setting also makes the right one missing, and the misspelling is the more useful to report.
    unknown = [problem for problem in error.errors() if problem["type"] == UNKNOWN_SETTING]
    problem = (unknown or error.errors())[0]
    kind, location = problem["type"], problem["loc"]
    message = problem["msg"].removeprefix("Value error, ")
    if not location:
        return message

    names = [field.name for field in dataclasses.fields(settings_class)]
    name = str(location[0])
    positional = [field.name for field in dataclasses.fields(settings_class) if not field.kw_only]
    if isinstance(location[0], int) and location[0] < len(positional):
        name = positional[location[0]]  # it was given by position
    if kind == UNKNOWN_SETTING:
        return f"'{name}' is not a setting of this job. Use one of {listing(names, 50)}.{did_you_mean(name, names)}"
    if kind == "missing" and isinstance(location[0], str):
        return f"'{name}' is missing. Give it by name, as {name}=..."
    if kind == "missing":
        return f"'{name}' is missing. Give it"

    given_type = type(problem["input"]).__name__
    # When a setting may have one of several types, pydantic ends the location with the type that it tried.
    has_several_types = len(location) > 1 and isinstance(location[-1], str)
    if has_several_types and kind in WRONG_TYPE:
        return f"'{name}' cannot be of the type {given_type}. {read_descriptions(settings_class)[name]}"
    if kind == "path_type":
        return f"'{name}' is a path, and cannot be a {given_type}. Give its file or folder"
    return f"'{name}' cannot be {problem['input']!r:.200}: {message[0].lower()}{message[1:]}"
