"""Plants faults in scripts, and scores what `parity-test check` says of them and of correct pairs."""

import argparse
import itertools
import random
from collections.abc import Iterator
from pathlib import Path

from apart import trials_apart
from edits import rewritten, with_fault
from forms import FORMS
from oracle import first_effect
from trial import Trial, check, folder_for, write
from warm import warm_python

SUBJECTS = Path(__file__).parent / "subjects"


def trials(
    python: str, subjects: list[Path], first_seed: int, faulty: bool, keep: Path | None = None
) -> Iterator[Trial]:
    """Endless. Draws whose fault has no clear effect are passed over."""
    for seed in itertools.count(first_seed):
        rng = random.Random(seed)
        subject, form = subjects[seed % len(subjects)], FORMS[(seed + seed // len(subjects)) % len(FORMS)]
        with folder_for(keep, faulty, seed) as folder:
            trial, edited = Trial(f"{subject.stem} {form.__name__} {seed}"), -1
            sides = [rewritten(subject.read_text(), rng, share) for share in (0.15, 0.3 if faulty else 0.7)]
            if faulty:
                sound = write(folder / "sound.py", sides[1])
                sides[1], edited = with_fault(sides[1], rng)
                trial.edit = sides[1][edited - 1].strip()
                trial.step = first_effect(python, sound, write(folder / "faulty.py", sides[1]))
            if (faulty and trial.step is None) or sides[0] == sides[1]:
                continue
            rng.shuffle(sides)
            for side, script in zip(("left", "right"), sides, strict=True):
                for name, lines in form(script, rng).items():
                    write(folder / side / name, [text for text, _ in lines])
                    trial.lines |= {f"{side}/{name}:{at}" for at, (_, was) in enumerate(lines, 1) if was == edited}
            trial.report = check(python, folder)
            trial.replayed = check(python, folder, "--reruns", "0") if trial.report.get("reruns") else trial.report
        yield trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=100, help="correct pairs")
    parser.add_argument("--seed", type=int, default=300_000, help="the first; those under 300000 were developed on")
    parser.add_argument("--subjects", default="torch_*", help="a pattern of names in subjects/")
    parser.add_argument("--apart", action="store_true", help="take the pairs of programs in pairs/ instead")
    parser.add_argument("--keep", type=Path, help="a folder to leave each trial's scripts in")
    options = parser.parse_args()
    subjects = sorted(SUBJECTS.glob(options.subjects + ".py"))

    with warm_python("keras" if options.subjects.startswith("keras") else "torch._dynamo") as python:
        done = []
        for faulty, count in ((True, options.faults), (False, options.pairs)):
            if options.apart:
                drawn = trials_apart(python, options.seed, faulty, options.keep)
            else:
                drawn = trials(python, subjects, options.seed, faulty, options.keep)
            for trial in itertools.islice(drawn, count):
                done.append(trial)
                if not (trial.is_located(trial.report) if faulty else trial.found):
                    print(trial, flush=True)
    faults, pairs = done[: options.faults], done[options.faults :]
    print(f"{sum(each.found for each in faults)} of {len(faults)} faults found at their step")
    print(f"{sum(each.is_located(each.report) for each in faults)} confirmed at their line, and no other cause")
    print(f"{sum(each.is_located(each.replayed) for each in faults)} by the replay alone, which names an op's line")
    print(f"{sum(each.is_misplaced(each.report) for each in faults)} with a cause confirmed at another line")
    print(f"{sum(not each.found for each in pairs)} of {len(pairs)} correct pairs did not pass")


if __name__ == "__main__":
    main()
