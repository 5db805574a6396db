"""Runs `parity-test check` on scripts that the tests write."""

import json
import os
import subprocess
import sys
from pathlib import Path

from lockstep_check.program import find_program


def environment():
    """Commands in quotes find this interpreter and its torchrun."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


CLASSIFIER = """\
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
data = [(torch.randn(8, 6), torch.randint(3, (8,))) for _ in range(4)]
for step, (x, y) in enumerate(data, 1):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
"""


def edit(script, *pairs):
    """Replaces each text, which must be there, by the one after it."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in script, old
        script = script.replace(old, new)
    return script


def run(folder, *arguments, **options):
    command = [find_program(), "check", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, check=False, **options)


def report_of(folder, *arguments):
    done = run(folder, *arguments, "--json", "-")
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (report["verdict"] == "diverged")
    return report


def confirmed(report):
    return [cause for cause in report["causes"] if cause["confirmed"]]


def summary(report):
    causes = [(each["source"], each["subject"], each["left"], each["right"], each["confirmed"]) for each in report["causes"]]
    return report["verdict"], report["first"] and report["first"]["name"], causes, report["notes"]


def assert_passes(report):
    assert report["verdict"] != "diverged", summary(report)


def assert_cause(folder, report, step, kind):
    """The one confirmed cause must be at a line that ends in `# cause`."""
    assert report["first"] is not None and report["first"]["step"] == step, summary(report)
    assert [cause["kind"] for cause in confirmed(report)] == [kind], summary(report)
    name, number = confirmed(report)[0]["source"].rsplit(":", 1)
    assert (folder / name).read_text().splitlines()[int(number) - 1].endswith("# cause"), summary(report)
    return confirmed(report)[0]
