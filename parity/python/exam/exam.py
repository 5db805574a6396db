"""Plants faults in scripts, and scores what `parity-test check` says of them and of correct pairs."""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edits import rewritten, with_fault
from lockstep_check.program import find_program
from oracle import first_effect
from warm import warm_python

SUBJECTS = Path(__file__).parent / "subjects"


@dataclass
class Trial:
    name: str
    report: Any
    # Of the fault; None for a correct pair.
    step: int | None = None
    line: int = 0
    edit: str = ""

    @property
    def found(self) -> bool:
        """Whether the verdict and the step are right."""
        return "verdict" in self.report and (self.report["first"] or {}).get("step") == self.step

    @property
    def located(self) -> bool:
        """Whether the one confirmed cause is at the edited line."""
        sources = [cause["source"] for cause in self.report.get("causes", []) if cause["confirmed"]]
        return self.found and sources in ([f"left.py:{self.line}"], [f"right.py:{self.line}"])

    def __str__(self) -> str:
        causes = [(each["source"], each["subject"], each["confirmed"]) for each in self.report.get("causes", [])]
        said = self.report.get("error") or f"step {(self.report['first'] or {}).get('step')}, {causes}"
        return f"{self.name}: step {self.step}, line {self.line} `{self.edit}`; the check says {said}"


def _write(folder: Path, name: str, lines: list[str]) -> Path:
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def _check(python: str, folder: Path) -> Any:
    command = [find_program(), "check", "left.py", "right.py", "--python", python, "--json", "-"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode in (0, 1) else {"error": f"{done.returncode} {done.stderr}"}


def trials(
    python: str, subjects: list[Path], first_seed: int, faulty: bool, keep: Path | None = None
) -> Iterator[Trial]:
    """Endless. Draws whose fault has no clear effect are passed over."""
    for seed in itertools.count(first_seed):
        rng = random.Random(seed)
        subject = subjects[seed % len(subjects)]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary) if keep is None else keep / f"{'fault' if faulty else 'pair'}-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
            trial = Trial(f"{subject.stem} {seed}", None)
            sides = [rewritten(subject.read_text(), rng, share) for share in (0.15, 0.3 if faulty else 0.7)]
            if faulty:
                sound = _write(folder, "sound.py", sides[1])
                sides[1], trial.line = with_fault(sides[1], rng)
                trial.edit = sides[1][trial.line - 1].strip()
                trial.step = first_effect(python, sound, _write(folder, "faulty.py", sides[1]))
            if (faulty and trial.step is None) or sides[0] == sides[1]:
                continue
            rng.shuffle(sides)
            _write(folder, "left.py", sides[0])
            _write(folder, "right.py", sides[1])
            trial.report = _check(python, folder)
        yield trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=100, help="correct pairs")
    parser.add_argument("--seed", type=int, default=200_000, help="the first; those under 200000 were developed on")
    parser.add_argument("--subjects", default="torch_*", help="a pattern of names in subjects/")
    parser.add_argument("--keep", type=Path, help="a folder to leave each trial's scripts in")
    options = parser.parse_args()
    subjects = sorted(SUBJECTS.glob(options.subjects + ".py"))

    with warm_python("keras" if options.subjects.startswith("keras") else "torch._dynamo") as python:
        done = []
        for faulty, count in ((True, options.faults), (False, options.pairs)):
            for trial in itertools.islice(trials(python, subjects, options.seed, faulty, options.keep), count):
                done.append(trial)
                if not (trial.located if faulty else trial.found):
                    print(trial, flush=True)
    faults, pairs = done[: options.faults], done[options.faults :]
    print(f"{sum(each.found for each in faults)} of {len(faults)} faults found at their step")
    print(f"{sum(each.located for each in faults)} confirmed at their line, with no other cause confirmed")
    print(f"{sum(not each.found for each in pairs)} of {len(pairs)} correct pairs did not pass")


if __name__ == "__main__":
    main()
