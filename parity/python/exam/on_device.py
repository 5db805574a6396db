"""Checks scripts on a device against their selves on the CPU. It needs only `parity-test` and PyTorch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from lockstep_check.program import find_program

FOLDER = Path(__file__).parent / "devices"


class Case(NamedTuple):
    # The arguments of each side, with @ for the device. Without a right, the left is checked alone.
    left: str
    right: str = ""
    diverges: bool = False
    # What the confirmed line must end in, and what a note must say.
    line: str = ""
    note: str = ""
    is_captured: bool = False
    needs_cuda: bool = False


MODELS = ("resnet", "bert", "llama", "lstm")
CASES = [
    *(Case(name, f"{name} @", note="other numbers from one seed" if name == "bert" else "") for name in MODELS),
    *(Case(f"{name} @", f"{name} @ --autocast bfloat16 --fused") for name in MODELS),
    Case("bert @ --fused"),
    Case("resnet @", "resnet", is_captured=True),
    Case("bert @ --autocast bfloat16", "bert", is_captured=True),
    *(Case(name, f"{name} @ --epsilon 1e-3", True, "# epsilon") for name in ("resnet", "bert")),
    Case("bert", "bert @ --dropout 0.2", True),
    Case("llama", "llama @ --autocast float16 --fused", needs_cuda=True),
    Case("llama", "llama @ --compile", needs_cuda=True),
    Case("llama", "llama @ --graphed", note="CUDAGraph", needs_cuda=True),
]


def what_is_wrong(case: Case, device: str, python: str) -> str:
    """Empty if the check gives what the case expects."""

    def run(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = [find_program(), *arguments, "--python", python]
        return subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, check=False)

    sides = [f"train.py {each.replace('@', f'--device {device}')}" for each in (case.left, case.right) if each]
    with tempfile.TemporaryDirectory() as folder:
        if case.is_captured:
            if (done := run("capture", sides[0], "--out", f"{folder}/left")).returncode != 0:
                return done.stderr
            sides[0] = f"{folder}/left"
        done = run("check", *sides, "--reruns", "0", "--json", "-")
    if done.returncode > 1:
        return done.stderr
    report = json.loads(done.stdout)
    source = (FOLDER / "train.py").read_text().splitlines()
    named = [source[int(each["source"].rpartition(":")[2]) - 1] for each in report["causes"] if each["confirmed"]]
    is_named = not case.line or (named and all(line.endswith(case.line) for line in named))
    is_judged = case.needs_cuda or not any("not judged" in each for each in report["notes"])
    if done.returncode == case.diverges and is_named and is_judged and case.note in " ".join(report["notes"]):
        return ""
    return json.dumps({name: report[name] for name in ("verdict", "first", "causes", "notes")}, indent=1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    probe = f"import torch; print('PyTorch', torch.__version__, 'on', torch.ones(1, device={device!r}).device)"
    if subprocess.run([sys.executable, "-c", probe], stderr=subprocess.DEVNULL, check=False).returncode != 0:
        print(f"{sys.executable} has no PyTorch that can use the device {device}", file=sys.stderr)
        return 2
    cases, start = [each for each in CASES if device == "cuda" or not each.needs_cuda], time.monotonic()
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    with ThreadPoolExecutor(min(max((os.cpu_count() or 1) // 2, 1), 6)) as pool:
        results = pool.map(lambda case: what_is_wrong(case, device, sys.executable), cases)
        failures = 0
        for case, wrong in zip(cases, results, strict=True):
            print("FAILED" if wrong else "ok    ", f"{case.left} against {case.right or 'itself'}", wrong, flush=True)
            failures += bool(wrong)
    print(f"{len(cases) - failures} of {len(cases)} cases are right, in {time.monotonic() - start:.0f} seconds")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
