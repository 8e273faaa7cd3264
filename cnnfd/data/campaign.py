"""Running a solver on each case. Every attempt has a new folder, so none is overwritten or taken for another.

cases/LABEL/KEY.json            how the case ended with the inputs and the command that KEY stands for
cases/LABEL/1/, 2/, ...         an attempt's inputs.json, solver.log, solution and notes.json
"""

import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import threading
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from cnnfd.data.solver_command import SolverCommand, filled
from cnnfd.data.watchdog import end_processes, watched
from cnnfd.files import digest, file_name, sync, write_json

CASES, INPUTS, LOG, NOTES = "cases", "inputs.json", "solver.log", "notes.json"
GRACE = 0.5  # seconds for the signal that ended a solver to reach us too, if it was meant for the campaign
FULL = 2**20  # bytes: with less free than this, a failure is the disk's


@dataclass(frozen=True)
class Case:
    label: str
    cells: dict[str, str]  # for placeholders
    inputs: dict[str, float]


@dataclass
class Campaign:
    folder: Path
    command: SolverCommand
    solution: str
    timeout: float | None
    retries: int
    _stopping: threading.Event = field(default_factory=threading.Event)
    _running: set[int] = field(default_factory=set)

    def outcome(self, case: Case) -> dict[str, Any] | None:
        """None if the case is still to run. A failure stands until the time-out or the retries change."""
        try:
            outcome: dict[str, Any] = json.loads(self._outcome_file(case).read_bytes())
        except FileNotFoundError:
            return None
        if outcome["cause"] is None:
            stands = (self.folder / outcome["attempt"] / self.solution).is_file()
        else:
            stands = outcome["limits"] == [self.timeout, self.retries]
        return outcome if stands else None

    def run(self, case: Case) -> None:
        for attempt in range(1, self.retries + 2):
            folder = self._new_folder(case)
            cause = self._attempt(case, folder, attempt)
            if cause and self._stopping.wait(GRACE):
                return
            if cause is None:
                sync(folder / self.solution)
                break
            _require_room(folder, cause)
        outcome = {
            "limits": [self.timeout, self.retries],
            "cause": cause,
            "attempts": attempt,
        }
        write_json(self._outcome_file(case), outcome | {"attempt": folder.relative_to(self.folder).as_posix()})

    def stop(self) -> None:
        self._stopping.set()
        end_processes(list(self._running))

    def notes(self, outcome: dict[str, Any]) -> dict[str, str]:
        """What the solver said of its solution, such as how well it converged."""
        return _notes(self.folder / outcome["attempt"])

    def _home(self, case: Case) -> Path:
        return self.folder / CASES / file_name(case.label)

    def _outcome_file(self, case: Case) -> Path:
        """By the command as it was typed, so that a campaign can be moved with its scripts."""
        blanks = {"folder": "", "inputs": "", "file": self.solution, "attempt": "", "case": case.label}
        return self._home(case) / f"{digest(filled(self.command.typed, case.cells | blanks), case.inputs)}.json"

    def _new_folder(self, case: Case) -> Path:
        for number in count(1):
            with contextlib.suppress(FileExistsError):
                (folder := self._home(case) / str(number)).mkdir(parents=True)
                break
        return folder

    def _attempt(self, case: Case, folder: Path, attempt: int) -> str | None:
        """Why it failed, if it did."""
        for file in self.command.copied:
            shutil.copy(file, folder)
        write_json(folder / INPUTS, case.inputs)
        own = {
            "case": case.label,
            "folder": folder,
            "inputs": folder / INPUTS,
            "file": folder / self.solution,
        }
        words = filled(
            self.command.words,
            case.cells | {name: str(value) for name, value in own.items()} | {"attempt": str(attempt)},
        )
        # The solver stays in our process group, so that Ctrl-C and the scheduler's signals reach it too.
        with (folder / LOG).open("wb") as log:
            process = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._running.add(process.pid)
        try:
            with watched(process.pid):
                status = process.wait(0 if self._stopping.is_set() else self.timeout)
        except subprocess.TimeoutExpired:
            end_processes([process.pid])
            process.wait()
            return f"timed out after {self.timeout} s"
        finally:
            self._running.discard(process.pid)
        if status:
            ending = f"exit status {status}" if status > 0 else f"killed ({signal.strsignal(-status)})"
            return ": ".join(filter(None, (ending, last_line(folder / LOG))))
        if not (folder / self.solution).is_file():
            return f"the solver wrote no {self.solution}. Pass it {{file}}, or give its file's name as --solution"
        try:
            _notes(folder)
        except (ValueError, AttributeError):
            return f"the solver's {NOTES} is not a JSON object"
        return None


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 300, 0))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2].strip()


def _notes(folder: Path) -> dict[str, str]:
    notes = json.loads((folder / NOTES).read_bytes()) if (folder / NOTES).is_file() else {}
    return {f"note.{name}": str(value) for name, value in notes.items()}


def _require_room(folder: Path, cause: str) -> None:
    """A full disk is no fault of the case's, and would fail all that follow."""
    for code in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(code) in cause or shutil.disk_usage(folder).free < FULL:
            raise OSError(code, os.strerror(code), str(folder))
