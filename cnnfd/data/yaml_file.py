"""YAML files to typed settings, with errors that name the line."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.files import read_text

Schema = TypeVar("Schema", bound=BaseModel)
MOST_VALUES = 1_000_000


class TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type: YAML 1.1 would make a row NO false and 010 eight."""

    def construct_document(self, node: yaml.Node) -> Any:
        unvisited, visited = [node], 0
        while unvisited:
            if visited + len(unvisited) >= MOST_VALUES:
                problem = f"with its aliases it holds more than the limit of {MOST_VALUES} values"
                raise yaml.MarkedYAMLError(problem=problem)
            inner, visited = unvisited.pop(), visited + 1
            if isinstance(inner, yaml.MappingNode):
                unvisited += chain.from_iterable(inner.value)
            elif isinstance(inner, yaml.SequenceNode):
                unvisited += inner.value
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _kind in ("bool", "int", "float", "timestamp"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda loader, node: node.value)


def read_yaml(path: Path, schema: type[Schema]) -> Schema:
    text = read_text(path, limit=1)
    try:
        return schema.model_validate(yaml.load(text, TextLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or "it holds a control character"
        cure = (
            "Quote any text that holds braces" if "'{'" in problem or "unhashable" in problem else "Indent with spaces"
        )
        raise InputError(f"{place}: {problem}. Correct the YAML there. {cure}") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply to be settings. Check the path") from None
    except ValidationError as error:
        # A misspelt key is both unknown and missing; the first tells the user more.
        problem = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
        line, keys = _locate(yaml.compose(text, TextLoader), problem["loc"])
        raise InputError(f"{path}, line {line}: {_explain(problem, keys, schema)}") from None


def _locate(node: yaml.Node | None, steps: tuple[int | str, ...]) -> tuple[int, list[str]]:
    """The line that the steps lead to, and the keys on the way; a union's labels are not in the file."""
    line, keys = node.start_mark.line if node else 0, []
    for step in steps:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line if node else line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    node, line = value, key.start_mark.line
                    keys.append(key.value)
    return line + 1, keys


def _explain(problem: Any, keys: list[str], schema: type[BaseModel]) -> str:
    last = str(problem["loc"][-1]) if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        sections = [schema]
        for key in keys[:-1]:
            fields = [section.model_fields[key] for section in sections if key in section.model_fields]
            # A key that is no field is one of the user's own names, in a mapping of sections.
            sections = [inner for field in fields for inner in _sections(field.annotation)] if fields else sections
        valid = [name for section in sections for name in section.model_fields]
        return f"'{last}' is not a key here. Use one of {listing(valid)}.{did_you_mean(last, valid)}"
    where = f"under '{keys[-1]}', " if keys else ""
    if problem["type"] == "missing" and not last.isdigit():
        return f"{where}the key '{last}' is missing. Add it"
    if problem["type"] == "model_type":
        return f"{where}keys with values are expected, as in 'key: value'. Correct the file"
    if problem["type"] == "string_pattern_mismatch":
        return f"{where}'{problem['input']}' is blank or holds a dot. Choose another name"
    message = problem["msg"].removeprefix("Value error, ")
    found = f" (found '{problem['input']}')" if isinstance(problem["input"], str) else ""
    return f"{where}{message[0].lower()}{message[1:]}{found}"


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)
