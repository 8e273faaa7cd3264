"""One settings class gives a job its command-line options, its Python function and its reference page."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from pydantic import ConfigDict, ValidationError

from cnnfd.errors import InputError, did_you_mean, listing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SETTINGS = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


class Job(Generic[Arguments, Result]):
    """Call it with the settings class's arguments to run the job."""

    def __init__(
        self, settings: Callable[Arguments, Any], run: Callable[[Any], Result], show: Callable[[Result], None]
    ) -> None:
        self.settings: Any = settings
        self.run, self.show = run, show
        self.__name__ = settings.__name__.lower()
        self.__doc__ = inspect.getdoc(settings)
        self.__signature__ = inspect.signature(settings)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            settings = self.settings(*args, **kwargs)
        except ValidationError as error:
            problem = min(error.errors(), key=lambda e: e["type"] != "unexpected_keyword_argument")
            raise InputError(f"{self.__name__}: {self._explain(problem)}") from None
        return self.run(settings)

    def _explain(self, problem: Any) -> str:
        names = [field.name for field in dataclasses.fields(self.settings)]
        message = str(problem["msg"]).removeprefix("Value error, ")
        if not problem["loc"]:
            return message
        place = problem["loc"][0]
        name = names[place] if isinstance(place, int) and place < len(names) else str(place)
        if problem["type"] == "unexpected_keyword_argument":
            return f"'{name}' is no setting. Use one of {listing(names, 50)}.{did_you_mean(name, names)}"
        if problem["type"] == "missing":
            return f"'{name}' is missing. Give it"
        return f"'{name}' cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}"
