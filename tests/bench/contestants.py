"""Installs the peers, and runs one workload in one of them or in Lockstep."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PARITY_TEST = HERE.parents[1] / "build" / "parity-test"
FLOPS = HERE.parents[1] / "build" / "tests" / "flops"
# The workloads that are a scenario at other sizes than its own.
RESIZED = {
    "gpt-long": ("transformer", "batch=1 length=2048 width=384 heads=6 blocks=3"),
    "gpt-wide": ("transformer", "batch=2 length=256 width=1024 heads=16 blocks=2 vocabulary=20000"),
}
PACKAGES = {"torch": "torch", "tf": "tensorflow-cpu", "jax": "jax"}
MODES = {"torch": ("eager", "compile"), "tf": ("eager", "function", "xla"), "jax": ("jit",)}


def install(peer: str) -> Path:
    """The Python of an environment with the makers' wheel, made on first use."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep" / f"peer-{peer}"
    python = folder / "bin" / "python"
    if not (folder / "complete").exists():
        print(f"Installing {PACKAGES[peer]} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", PACKAGES[peer], "numpy", "safetensors"], check=True)
        (folder / "complete").touch()
    return python


@dataclass(eq=False)
class Contestant:
    """One framework in one mode on one workload, and what its runs measured."""

    workload: str
    peer: str
    mode: str
    python: Path | None = None
    environment: dict[str, str] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)
    error: str = ""

    @property
    def name(self) -> str:
        framework = self.runs[0].get("peer", self.peer) if self.runs else self.peer
        return " ".join([framework, self.mode, *(f"{key}={value}" for key, value in self.environment.items())])

    @property
    def scenario(self) -> list[str]:
        """Its name and settings, as arguments."""
        name, settings = RESIZED.get(self.workload, (self.workload, ""))
        return [name, *(word for setting in settings.split() for word in ("--set", setting))]

    def values(self, key: str) -> list[float]:
        return [run[key] for run in self.runs]

    def time(self, seconds: float, *arguments: str) -> None:
        if self.python is None:
            command = [PARITY_TEST, "bench", *self.scenario, "--mode", self.mode, "--data", "synthetic", "--json", "-"]
        else:
            command = self._script("bench.py")
        finished = self._run([*command, "--seconds", str(seconds), *arguments])
        if finished.returncode != 0:
            self.error = finished.stderr.strip().splitlines()[-1] if finished.stderr.strip() else "it was killed"
            return
        result = json.loads(finished.stdout if self.python is None else finished.stdout.splitlines()[-1])
        self.error = result.get("error", "")
        if not self.error:
            self.runs.append(result)

    def operations(self) -> float:
        """Of one step in Lockstep, counting each op by its textbook algorithm."""
        command = [
            PARITY_TEST,
            "bench",
            *self.scenario,
            "--data",
            "synthetic",
            "--steps",
            "1",
            "--profile",
            "--json",
            "-",
        ]
        result = json.loads(self._run(command).stdout)
        return float(sum(row["flops"] for row in result["profile"]) / result["profiled_steps"])

    def verdict(self) -> str:
        """What Lockstep's checker says of this peer's first step, taken from the peer's weights and batch."""
        with tempfile.TemporaryDirectory() as folder:
            finished = self._run([*self._script("record.py", folder), "--steps", "1"])
            if finished.returncode == 0:
                against = ["--against", folder, "--require", "loss,grad,param", "--json", "-"]
                finished = self._run([PARITY_TEST, "run", *self.scenario, "--mode", "graph", *against])
        return str(json.loads(finished.stdout)["verdict"]) if finished.stdout else finished.stderr.strip()

    def _script(self, name: str, *arguments: str) -> list[Any]:
        scenario, *settings = self.scenario
        return [self.python, "-B", HERE / "peers" / name, self.peer, self.mode, scenario, *arguments, *settings]

    def _run(self, command: list[Any]) -> subprocess.CompletedProcess[str]:
        environment = {**os.environ, **self.environment}
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def gigaflops(*command: Any) -> float:
    """What a program that measures a rate prints."""
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def peers_for(workload: str, pythons: list[tuple[str, Path]]) -> list[Contestant]:
    found = [Contestant(workload, peer, mode, python) for peer, python in pythons for mode in MODES[peer]]
    # TensorFlow is faster without oneDNN where the ops are tiny.
    if workload == "rnn-batchnorm":
        plain = {"TF_ENABLE_ONEDNN_OPTS": "0"}
        found += [Contestant(workload, peer, "function", python, plain) for peer, python in pythons if peer == "tf"]
    return found
