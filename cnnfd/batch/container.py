"""The Apptainer command that shows a job its own folders and nothing else of the user's."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cnnfd.batch.site import Site

PYTHON = "/opt/cnnfd/bin/python"
MANY = 16  # folders under one top-level pair, beyond which their common parent is bound instead


def command(site: Site, paths: Iterable[Path], gpus: bool) -> list[str]:
    """Up to and including Python. The environment passes through, since srun's ranks need it."""
    words = [site.apptainer, "exec", *site.apptainer_options, "--no-eval", "--no-home", "--pwd", "/"]
    words += ["--nv"] * gpus
    for folder in folders_to_bind([*paths, *site.binds]):
        # --bind splits at commas and colons; --mount takes a line of CSV.
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(
            ["type=bind", f"source={folder.resolve()}", f"destination={folder}"]
        )
        words += ["--mount", line.getvalue()]
    return [*words, str(site.image), PYTHON, "-I"]


def folders_to_bind(paths: Iterable[Path]) -> list[Path]:
    """The fewest folders that hold these absolute paths and whatever they link to."""
    groups: dict[tuple[str, ...], set[Path]] = defaultdict(set)
    for path in paths:
        for place in (path, path.resolve()):
            # The root would hide the image itself.
            folder = place if place.is_dir() or len(place.parts) <= 2 else place.parent
            groups[folder.parts[:3]].add(folder)
    folders = set()
    for group in groups.values():
        folders |= {Path(os.path.commonpath(list(group)))} if len(group) > MANY else group
    folders -= {Path("/")}
    return sorted(folder for folder in folders if not folders & set(folder.parents))
