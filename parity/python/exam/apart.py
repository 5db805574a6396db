"""Plants faults in programs that were written apart: one calls the library where the other computes by hand.

A comment at a line's end names the parts of the model that it computes. The checker is not shown these comments.
"""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

from edits import with_fault
from oracle import first_effect
from trial import Trial, check, folder_for, write

PAIRS = Path(__file__).parent / "pairs"


def _read(path: Path) -> tuple[list[str], list[set[str]]]:
    lines = [line.partition("  # ") for line in path.read_text().splitlines()]
    return [code for code, _, _ in lines], [set(parts.split()) for _, _, parts in lines]


def trials_apart(python: str, first_seed: int, faulty: bool, keep: Path | None = None) -> Iterator[Trial]:
    """Endless. The edited line is right, and so is a line of the other side's that computes the same part."""
    pairs = sorted(PAIRS.iterdir())
    for seed in itertools.count(first_seed):
        rng, pair = random.Random(seed), pairs[seed % len(pairs)]
        programs = dict(zip(rng.sample(["left", "right"], 2), map(_read, sorted(pair.glob("*.py"))), strict=True))
        spoiled, sound = rng.choices([list(programs), list(programs)[::-1]], [3, 1])[0]
        trial = Trial(f"{pair.name} {seed}", fields=("source", "left_source", "right_source"))
        lines = programs[spoiled][0]
        with folder_for(keep, faulty, seed) as folder:
            if faulty:
                original = write(folder / "sound.py", lines)
                lines, edited = with_fault(lines, rng)
                trial.edit = lines[edited - 1].strip()
                trial.step = first_effect(python, original, write(folder / "faulty.py", lines))
                if trial.step is None:
                    continue
                parts = programs[spoiled][1][edited - 1]
                trial.lines = {f"{spoiled}/train.py:{edited}"}
                trial.lines |= {f"{sound}/train.py:{at}" for at, own in enumerate(programs[sound][1], 1) if own & parts}
            write(folder / spoiled / "train.py", lines)
            write(folder / sound / "train.py", programs[sound][0])
            trial.report = trial.replayed = check(python, folder)
        yield trial
