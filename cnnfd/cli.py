"""The command line: a subcommand for each job, with the options of its settings class."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Literal, get_args, get_origin

import cnnfd
from cnnfd.batch.ranks import launched
from cnnfd.errors import InputError, JobError, account_of
from cnnfd.workflow.job import SUBMISSION, Job, flags


def parser(chosen: str | None = None) -> argparse.ArgumentParser:
    """Only the chosen job gets its options, which keeps the start quick."""
    root = argparse.ArgumentParser(prog="cnnfd", description="Surrogates of multi-stage axial compressor CFD.")
    root.add_argument("--version", action="version", version=version("cnnfd"))
    subcommands = root.add_subparsers(dest="subcommand", required=True, metavar="JOB")
    for name in [chosen] if chosen in cnnfd.JOBS else cnnfd.JOBS:
        job = getattr(cnnfd, name)
        command = subcommands.add_parser(
            name,
            help=job.__doc__.splitlines()[0].replace("%", "%%"),
            description=job.__doc__,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if name == chosen:
            for key in job.fields:
                _add_setting(command, job, key)
            for key in SUBMISSION if job.check else ():
                _add_setting(command, cnnfd.run, key)
    return root


def _add_setting(command: argparse.ArgumentParser, job: Job[..., Any], key: str) -> None:
    """Values stay text here; the settings class types and checks them."""
    field, is_option = job.fields[key], job.settings.__dataclass_fields__[key].kw_only
    default = f" Default: {field.default}." if not field.is_required() and field.default not in (None, ()) else ""
    options: dict[str, Any] = {}
    if field.annotation is bool:
        options["action"], default = "store_true", ""
    elif get_origin(field.annotation) is Literal:
        options["choices"] = get_args(field.annotation)
    elif get_origin(field.annotation) is tuple:
        options |= {"action": "extend", "nargs": "+"}
    options["help"] = (job.descriptions[key] + default).replace("%", "%%")
    if is_option:
        command.add_argument(*flags(key), required=job.is_required(key), **options)
    else:
        options.setdefault("nargs", None if field.is_required() else "?")
        command.add_argument(key, metavar=key.upper(), **options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0 is done, 2 that the input was refused, and 1 anything else."""
    words = sys.argv[1:] if arguments is None else arguments
    given = vars(parser(words[0] if words else None).parse_args(words))
    job = getattr(cnnfd, given.pop("subcommand"))
    try:
        if job.check and given.keys() & SUBMISSION:
            cnnfd.run.show(None, job(**given))
        else:
            settings = job.checked(**given)
            result = job.run(settings)
            if launched().rank == 0:
                with suppress(BrokenPipeError):  # a reader such as head has seen enough
                    job.show(settings, result)
    except (InputError, JobError, OSError, KeyboardInterrupt) as error:
        if launched().rank == 0 or not isinstance(error, InputError):
            print(account_of(error), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0
