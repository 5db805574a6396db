"""Plants faults in scripts, and scores what `parity-test check` says of them and of correct pairs."""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edits import rewritten, with_fault
from forms import FORMS
from lockstep_check.program import find_program
from oracle import first_effect
from warm import warm_python

SUBJECTS = Path(__file__).parent / "subjects"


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

    @property
    def found(self) -> bool:
        """Whether the verdict and the step are right."""
        return "verdict" in self.report and (self.report["first"] or {}).get("step") == self.step

    def is_located(self, report: Any) -> bool:
        """Whether the one confirmed cause is at the edited line."""
        sources = [cause["source"] for cause in report.get("causes", []) if cause["confirmed"]]
        return self.found and len(sources) == 1 and sources[0] in self.lines

    def __str__(self) -> str:
        causes = [(each["source"], each["subject"], each["evidence"]) for each in self.report.get("causes", [])]
        said = self.report.get("error") or f"step {(self.report['first'] or {}).get('step')}, {causes}"
        return f"{self.name}: step {self.step}, {sorted(self.lines)} `{self.edit}`; the check says {said}"


def _write(path: Path, lines: list[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def _check(python: str, folder: Path, *flags: str) -> Any:
    command = [find_program(), "check", "train.py", "--left-dir", "left", "--right-dir", "right", *flags]
    done = subprocess.run(
        [*command, "--python", python, "--json", "-"], cwd=folder, capture_output=True, text=True, check=False
    )
    return json.loads(done.stdout) if done.returncode in (0, 1) else {"error": f"{done.returncode} {done.stderr}"}


def trials(
    python: str, subjects: list[Path], first_seed: int, faulty: bool, keep: Path | None = None
) -> Iterator[Trial]:
    """Endless. Draws whose fault has no clear effect are passed over."""
    for seed in itertools.count(first_seed):
        rng = random.Random(seed)
        subject, form = subjects[seed % len(subjects)], FORMS[(seed + seed // len(subjects)) % len(FORMS)]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary) if keep is None else keep / f"{'fault' if faulty else 'pair'}-{seed}"
            trial, edited = Trial(f"{subject.stem} {form.__name__} {seed}"), -1
            sides = [rewritten(subject.read_text(), rng, share) for share in (0.15, 0.3 if faulty else 0.7)]
            if faulty:
                sound = _write(folder / "sound.py", sides[1])
                sides[1], edited = with_fault(sides[1], rng)
                trial.edit = sides[1][edited - 1].strip()
                trial.step = first_effect(python, sound, _write(folder / "faulty.py", sides[1]))
            if (faulty and trial.step is None) or sides[0] == sides[1]:
                continue
            rng.shuffle(sides)
            for side, script in zip(("left", "right"), sides, strict=True):
                for name, lines in form(script, rng).items():
                    _write(folder / side / name, [text for text, _ in lines])
                    trial.lines |= {f"{side}/{name}:{at}" for at, (_, was) in enumerate(lines, 1) if was == edited}
            trial.report = _check(python, folder)
            trial.replayed = _check(python, folder, "--reruns", "0") if trial.report.get("reruns") else trial.report
        yield trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=100, help="correct pairs")
    parser.add_argument("--seed", type=int, default=300_000, help="the first; those under 300000 were developed on")
    parser.add_argument("--subjects", default="torch_*", help="a pattern of names in subjects/")
    parser.add_argument("--keep", type=Path, help="a folder to leave each trial's scripts in")
    options = parser.parse_args()
    subjects = sorted(SUBJECTS.glob(options.subjects + ".py"))

    with warm_python("keras" if options.subjects.startswith("keras") else "torch._dynamo") as python:
        done = []
        for faulty, count in ((True, options.faults), (False, options.pairs)):
            for trial in itertools.islice(trials(python, subjects, options.seed, faulty, options.keep), count):
                done.append(trial)
                if not (trial.is_located(trial.report) if faulty else trial.found):
                    print(trial, flush=True)
    faults, pairs = done[: options.faults], done[options.faults :]
    print(f"{sum(each.found for each in faults)} of {len(faults)} faults found at their step")
    print(f"{sum(each.is_located(each.report) for each in faults)} confirmed at their line, and no other cause")
    print(f"{sum(each.is_located(each.replayed) for each in faults)} by the replay alone, which names an op's line")
    print(f"{sum(not each.found for each in pairs)} of {len(pairs)} correct pairs did not pass")


if __name__ == "__main__":
    main()
