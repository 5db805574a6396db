"""A check keeps what its judged steps read, however much a script prepares."""

import pytest

from checking import edit, run

# The script itself looks at the files that its side has kept.
TRAINING = """\
import json, os, pathlib
import numpy as np
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Linear(16, 2)
PREPARE
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(3):
    optimizer.zero_grad()
    model(BATCH).square().mean().backward()
    kept = list(pathlib.Path(json.loads(os.environ["LOCKSTEP_CHECK"])["folder"]).glob("*.tensor"))
    assert len(kept) < 400 and sum(each.stat().st_size for each in kept) < 2**26, len(kept)
    optimizer.step()
"""

VALIDATION = """\
with torch.no_grad():
    print(sum(model(torch.from_numpy(np.full((2**16, 16), i, np.float32))).mean().item() for i in range(60)))"""

CASES = {
    "data set": (
        "X = torch.tensor(np.random.default_rng(0).integers(0, 256, (2**21, 16), np.uint8)).float() / 255\n"
        "X = (X - X.mean()) / X.std()",
        "X[torch.randint(len(X), (8,))]",
    ),
    "list": ("X = [torch.tensor([i % 7] * 16) / 7 for i in range(2000)]", "torch.stack(X[1000 + step : 1008 + step])"),
    "rows": (
        "X = torch.zeros(2000, 16)\nfor i in range(2000):\n    X[i] = torch.tensor([i % 5] * 16) / 7",
        "X[1000:1008]",
    ),
    "validation": (VALIDATION, "torch.randn(8, 16) / 7"),
    "validation after the optimizer": (
        "early = torch.optim.SGD([nn.Parameter(torch.ones(1))])\n" + VALIDATION + "\ndel early",
        "torch.randn(8, 16) / 7",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_the_steps_read_is_kept_and_a_fault_in_the_rest_still_shows(check, case):
    left = edit(TRAINING, "PREPARE", CASES[case][0], "BATCH", CASES[case][1])
    assert check(left, left + "# the same\n")["verdict"] == "identical"
    right = left.replace("/ 7", "/ 8").replace("X.std()", "X.var()")
    assert check(left, right, flags=["--reruns", "0"])["first"]["step"] == 1


def test_a_model_that_the_disk_cannot_hold_is_refused_before_it_is_saved(tmp_path, warm_torch):
    # Every weight is a view of one number, so the script itself needs no memory.
    (tmp_path / "a.py").write_text(
        "import torch\nmodel = torch.nn.Linear(2, 2)\n"
        "model.table = torch.nn.Parameter(torch.zeros(1).expand(2**46))\nprint(model(torch.ones(2)))\n"
    )
    done = run(tmp_path, "a.py", "a.py", "--python", warm_torch)
    assert done.returncode == 2 and "These models need about" in done.stderr and "set TMPDIR" in done.stderr
