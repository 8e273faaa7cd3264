"""Rewrites docs/reference.md from the jobs' settings classes."""

from pathlib import Path
from typing import Literal, get_args, get_origin

import cnnfd
from cnnfd.workflow.job import flags

PAGE = Path(__file__).parents[1] / "docs/reference.md"
OPENING = """# Reference

Each job is a subcommand, a function of the same name in `cnnfd`, and, if it takes `--site`, a step of a job file. In
Python and YAML a setting such as `--max-failed` is `max_failed`, and `-o` is `output`.
"""


def reference() -> str:
    lines = [OPENING]
    for name in cnnfd.JOBS:
        job = getattr(cnnfd, name)
        lines += [f"## {name}\n", job.__doc__ + " It takes `--site` and `--dry-run`." * bool(job.check), ""]
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
        is_option = {key: job.settings.__dataclass_fields__[key].kw_only for key in job.fields}
        for key in sorted(job.fields, key=lambda key: (is_option[key], not job.fields[key].is_required())):
            field = job.fields[key]
            default = (
                "required"
                if field.is_required()
                else ""
                if str(field.default) in ("None", "False", "()")
                else f"`{field.default}`"
            )
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            meaning = job.descriptions[key] + f" One of {', '.join(f'`{choice}`' for choice in choices)}." * bool(
                choices
            )
            lines.append(f"| `{flags(key)[0] if is_option[key] else key.upper()}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
