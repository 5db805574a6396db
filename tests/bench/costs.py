"""Prints how time and memory grow with a program's size, and what generating, padding and checking cost."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from contestants import HERE, PARITY_TEST

MODES = ("eager", "graph")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    traces: float


def numbers_from(*command: object) -> list[float]:
    return [float(word) for word in subprocess.check_output([str(part) for part in command]).split()]


def cost(case: str, mode: str, size: int, runs: int = 1) -> Cost:
    """Of the quickest run."""
    return min(Cost(*numbers_from(PARITY_TEST.parent / "tests" / "costs", case, mode, size)) for _ in range(runs))


def growth(case: str, mode: str, small: int, large: int) -> str:
    before, after = cost(case, mode, small, 3), cost(case, mode, large, 3)
    return f"{after.seconds / before.seconds:.1f} times the time, {before.megabytes:.0f} to {after.megabytes:.0f} MB"


def activations(case: str, mode: str) -> float:
    return cost(case, mode, 1024).megabytes - cost(case, mode, 8).megabytes


def cells(mode: str) -> Iterator[tuple[str, str]]:
    yield "from 1,000 sibling layers to 10,000", growth("layers", mode, 1000, 10_000)
    yield "from 1,000 distinct shapes to 10,000", growth("shapes", mode, 1000, 10_000)
    yield "from 10,000 steps to 100,000", growth("steps", mode, 10_000, 100_000)
    yield "attention, from 4,096 tokens to 8,192", growth("attention", mode, 4096, 8192)
    yield "training distilgpt2 on 4 x 128 tokens", f"{cost('distilgpt2', mode, 128).megabytes:.0f} MB"
    kept, recomputed = activations("keeping", mode), activations("recomputing", mode)
    yield "activations of 12 blocks at 1,024 tokens", f"{kept:.0f} MB, and {recomputed:.0f} with recomputation"
    varying = cost("varying-lengths", mode, 200, 3)
    yield "200 batches of varying length", f"{varying.seconds:.2f} s, {varying.traces:.0f} traces"


def against_pytorch(python: Path, case: str, size: int, variant: str = "") -> list[str]:
    (theirs,) = numbers_from(python, "-B", HERE / "peers" / "costs.py", case, size)
    ours = [cost(case + variant, mode, size) for mode in MODES]
    return [f"{1e3 * each.seconds:.3g} ms, {theirs / each.seconds:.2f} times as fast as PyTorch" for each in ours]


def main() -> None:
    python = Path(sys.argv[1])
    print("| case | eager mode | graph mode |\n| --- | --- | --- |")
    for (case, eager), (_, graph) in zip(*map(cells, MODES), strict=True):
        print(f"| {case} | {eager} | {graph} |", flush=True)
    print("| a token of distilgpt2 | {} | {} |".format(*against_pytorch(python, "generate", 100)))
    in_bf16 = against_pytorch(python, "generate", 100, "-bf16")
    print("| the same with bf16 products, against PyTorch's f32 | {} | {} |".format(*in_bf16))
    print("| second derivatives in f64 | {} | {} |".format(*against_pytorch(python, "second-derivatives", 2000)))
    large = cost("check-large", "eager", 8)
    print(f"\nConfirming a fault in distilgpt2: {large.seconds:.0f} s, {large.megabytes:.0f} MB.")
    print(f"From 100 blocks to 1,000: {growth('check-deep', 'eager', 100, 1000)}.")


if __name__ == "__main__":
    main()
