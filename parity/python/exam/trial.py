"""One check of a pair of scripts, with what the right answer is."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lockstep_check.program import find_program


@dataclass
class Trial:
    name: str
    # With reruns, and for a fault also with the replay alone.
    report: Any = None
    replayed: Any = None
    # Of the fault; None for a correct pair.
    step: int | None = None
    edit: str = ""
    # The edited line on either side, and the lines of configuration that were taken from it.
    lines: set[str] = field(default_factory=set)
    # The fields of a cause that may name one of them.
    fields: tuple[str, ...] = ("source",)

    @property
    def found(self) -> bool:
        """Whether the verdict and the step are right."""
        return "verdict" in self.report and (self.report["first"] or {}).get("step") == self.step

    def is_located(self, report: Any) -> bool:
        """Whether the one confirmed cause is at the edited line."""
        return self.found and self._hits(report) == [True]

    def is_misplaced(self, report: Any) -> bool:
        """Whether it confirms a cause at another line."""
        return not all(self._hits(report))

    def _hits(self, report: Any) -> list[bool]:
        confirmed = [cause for cause in report.get("causes", []) if cause["confirmed"]]
        return [any(cause[name] in self.lines for name in self.fields) for cause in confirmed]

    def __str__(self) -> str:
        causes = [(each["source"], each["subject"], each["evidence"]) for each in self.report.get("causes", [])]
        said = self.report.get("error") or f"step {(self.report['first'] or {}).get('step')}, {causes}"
        return f"{self.name}: step {self.step}, {sorted(self.lines)} `{self.edit}`; the check says {said}"


def write(path: Path, lines: list[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def check(python: str, folder: Path, *flags: str) -> Any:
    command = [find_program(), "check", "train.py", "--left-dir", "left", "--right-dir", "right", *flags]
    done = subprocess.run(
        [*command, "--python", python, "--json", "-"], cwd=folder, capture_output=True, text=True, check=False
    )
    return json.loads(done.stdout) if done.returncode in (0, 1) else {"error": f"{done.returncode} {done.stderr}"}


@contextmanager
def folder_for(keep: Path | None, faulty: bool, seed: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(temporary) if keep is None else keep / f"{'fault' if faulty else 'pair'}-{seed}"
