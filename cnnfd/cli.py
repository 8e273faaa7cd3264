"""The command line: a subcommand for each job, with the options of its settings class."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Literal, get_args, get_origin

import cnnfd
from cnnfd.batch.ranks import launched
from cnnfd.commands.job import flags
from cnnfd.errors import InputError, JobError


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="cnnfd", description="Surrogates of multi-stage axial compressor CFD.")
    root.add_argument("--version", action="version", version=version("cnnfd"))
    subcommands = root.add_subparsers(dest="job", required=True, metavar="JOB")
    for name in cnnfd.JOBS:
        job = getattr(cnnfd, name)
        command = subcommands.add_parser(
            name,
            help=job.__doc__.splitlines()[0].replace("%", "%%"),
            description=job.__doc__,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for key, field in job.fields.items():
            _add_setting(command, key, field, job.settings.__dataclass_fields__[key].kw_only)
    return root


def _add_setting(command: argparse.ArgumentParser, key: str, field: Any, is_option: bool) -> None:
    """Values stay text here; the settings class types and checks them."""
    default = f" Default: {field.default}." if not field.is_required() and field.default not in (None, ()) else ""
    options: dict[str, Any] = {}
    if field.annotation is bool:
        options["action"], default = "store_true", ""
    elif get_origin(field.annotation) is Literal:
        options["choices"] = get_args(field.annotation)
    elif get_origin(field.annotation) is tuple:
        options |= {"action": "extend", "nargs": "+"}
    options["help"] = (" ".join(field.description.split()) + default).replace("%", "%%")
    if is_option:
        command.add_argument(*flags(key), required=field.is_required(), **options)
    else:
        options.setdefault("nargs", None if field.is_required() else "?")
        command.add_argument(key, metavar=key.upper(), **options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0 is done, 2 that the input was refused, and 1 anything else."""
    given = vars(parser().parse_args(arguments))
    job = getattr(cnnfd, given.pop("job"))
    try:
        settings = job.checked(**given)
        result = job.run(settings)
        if launched().rank == 0:
            job.show(settings, result)
    except (InputError, JobError, OSError) as error:
        print(f"cnnfd: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("cnnfd: interrupted. The same command continues from here", file=sys.stderr)
        return 1
    return 0
