"""One settings class gives a job its command-line options, YAML keys, Python function and reference page."""

import ast
import dataclasses
import inspect
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

from pydantic import ConfigDict, ValidationError

from cnnfd.batch.lock import locked
from cnnfd.batch.ranks import Launch, launched
from cnnfd.batch.work import Work
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.files import all_or_nothing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SUBMISSION = ("site", "dry_run")  # what any step of a pipeline takes besides its settings
SETTINGS = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def flags(setting: str) -> list[str]:
    return ["-o"] * (setting == "output") + ["--" + setting.replace("_", "-")]


class Job(Generic[Arguments, Result]):
    """Call it with the settings class's arguments to run the job, or with `site` to submit it."""

    def __init__(
        self,
        settings: Callable[Arguments, Any],
        show: Callable[[Any, Result], None],
        *,
        run: Callable[[Any], Result] | None = None,
        plan: Callable[[Any], Work[Result]] | None = None,
        title: str = "",
        check: Callable[[Any], object] | None = None,
        check_early: Callable[[Any, list[Path]], object] = lambda settings, awaited: None,
        launch: Callable[[Any], Launch] = lambda _: "single",
        also_reads: Callable[[Any], list[Path]] = lambda _: [],
        unfinished: Callable[[Any], set[int]] | None = None,
        writes_file: bool = False,
    ) -> None:
        """A job has either `run`, or a `plan` whose progress is shown under `title`.

        `check` refuses what it can without writing anything or importing torch or MPI. Only a job that has
        one can be a step of a pipeline. `check_early` stands in while some inputs are still awaited from
        earlier steps. `also_reads` gives inputs that the settings name only indirectly. `unfinished` gives
        the tasks still to do, for a job whose parts outlive its gather.
        """
        self.settings: Any = settings
        self.fields: dict[str, Any] = dict(vars(settings)["__pydantic_fields__"])
        self.show, self._run, self.plan, self.title, self.check = show, run, plan, title, check
        self.check_early, self.unfinished = check_early, unfinished
        self.launch, self.also_reads, self.writes_file = launch, also_reads, writes_file
        self.__name__ = settings.__name__.lower()
        self.__doc__ = inspect.getdoc(settings)
        self.__signature__ = inspect.signature(settings)

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """Each setting's docstring. pydantic's own reader misses inherited ones."""
        found = {}
        for owner in self.settings.__mro__[:-1]:
            (definition,) = ast.parse(inspect.getsource(owner)).body
            for setting, text in pairwise(cast(ast.ClassDef, definition).body):
                if isinstance(setting, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[ast.unparse(setting.target)] = " ".join(ast.literal_eval(text.value).split())
        return found

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if self.check:
            site, dry_run = (kwargs.pop(name, None) for name in SUBMISSION)
            if site:
                from cnnfd.commands.run import submit

                return cast(Result, submit(self, self.checked(*args, **kwargs), Path(str(site)), bool(dry_run)))
            if dry_run:
                raise InputError("--dry-run prints a batch script, so it needs --site")
        return self.run(self.checked(*args, **kwargs))

    def run(self, settings: Any) -> Result:
        ranks = launched()
        self.check_ranks(settings, ranks.size)
        if self.plan is None:
            assert self._run
            with self.locked(settings), all_or_nothing():
                return self._run(settings)
        if ranks.size == 1:
            with self.locked(settings):
                work = self.plan(settings)
                self.work_on(work)
                return work.finish()
        if settings.output is None:
            raise InputError(f"{self.__name__}: several ranks share their results through files. Give 'output'")
        from cnnfd.batch.mpi import on_ranks
        from cnnfd.workflow import terminal

        plan = self.plan
        with ExitStack() as stack, terminal.progress(self.title) as advance:

            def locked_plan() -> Work[Result]:
                # Rank 0 passes a refusal on to the other ranks only if it comes from the plan.
                stack.enter_context(self.locked(settings))
                return plan(settings)

            return on_ranks(ranks, locked_plan, advance)

    def locked(self, settings: Any) -> AbstractContextManager[None]:
        """Keeps other commands out of the job's output while the block runs. Rank 0 does so for all ranks."""
        if self.check is None or settings.output is None or launched().rank > 0:
            return nullcontext()
        return locked(settings.output, self.writes_file)

    def work_on(self, work: Work[Result], shard: int = 0, shards: int = 1) -> None:
        from cnnfd.workflow import terminal

        tasks = work.share(shard, shards)
        with terminal.progress(self.title) as advance:
            for done, _ in enumerate(work.run(tasks), start=1):
                advance(done, len(tasks))

    def check_ranks(self, settings: Any, ranks: int) -> None:
        if ranks > 1 and self.launch(settings) in ("single", "host"):
            method = f" with --method {settings.method}" if hasattr(settings, "method") else ""
            raise InputError(
                f"{self.__name__}{method} runs on one rank, and {ranks} would repeat its work. Ask for one"
            )

    def checked(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.settings(*args, **kwargs)
        except ValidationError as error:
            problem = min(error.errors(), key=lambda e: e["type"] != "unexpected_keyword_argument")
            raise InputError(f"{self.__name__}: {self._explain(problem)}") from None

    def is_required(self, setting: str) -> bool:
        """Returns whether the command line needs this setting. Only a Python caller may leave out a job's output."""
        if setting == "output" and self.check is not None:
            return True
        return bool(self.fields[setting].is_required())

    def require_files(self, settings: Any) -> None:
        """Refuses settings that a batch job or a step of a job file cannot use, because they are not all on disk."""
        if settings.output is None:
            raise InputError(
                f"{self.__name__}: 'output' is missing. A batch job or a step of a job file must write its results, "
                "so say where"
            )
        for name, value in vars(settings).items():
            items = value if isinstance(value, tuple) else (value,)
            for item in items:
                if not isinstance(item, Path | str | int | float | None):
                    raise InputError(
                        f"{self.__name__}: '{name}' is a {type(item).__name__} in memory, and a batch job or a step of "
                        "a job file can only read files. Save it, and give its path"
                    )

    def command_line(self, settings: Any) -> str:
        """What a user would type for these settings."""
        words = ["cnnfd", self.__name__]
        # Arguments come first, or an option that takes several values would take them too.
        for field in sorted(dataclasses.fields(settings), key=lambda field: bool(field.kw_only)):
            value = getattr(settings, field.name)
            if not field.kw_only or value != self.fields[field.name].default:
                values = value if isinstance(value, tuple) else () if value is True else (value,)
                words += flags(field.name)[:1] * bool(field.kw_only) + [str(one) for one in values]
        return shlex.join(words)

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
            return (
                f"'{name}' is missing. Give it by name" if isinstance(place, str) else f"'{name}' is missing. Give it"
            )
        # pydantic ends the location with the type that it tried when a setting may have one of several types.
        has_several_types = len(problem["loc"]) > 1 and isinstance(problem["loc"][-1], str)
        if has_several_types and problem["type"] in ("path_type", "is_instance_of", "dict_type", "mapping_type"):
            return f"'{name}' cannot be a {type(problem['input']).__name__}. {self.descriptions[name]}"
        if problem["type"] == "path_type":
            return f"'{name}' is a path, and cannot be a {type(problem['input']).__name__}. Give its file or folder"
        return f"'{name}' cannot be {problem['input']!r:.200}: {message[0].lower()}{message[1:]}"
