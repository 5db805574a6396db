"""One command on both sides asks whether a script repeats itself."""

import sys

import pytest

from checking import CLASSIFIER, confirmed, edit, report_of, summary

START = "import os\nimport random\n" + CLASSIFIER
LOOP = "for step, (x, y)"


def repeated(folder, script, python=sys.executable):
    (folder / "train.py").write_text(script)
    return report_of(folder, "train.py", "train.py", "--python", python)


def assert_names(report, script, subject):
    line = next(number for number, text in enumerate(script.splitlines(), 1) if text.endswith("# cause"))
    found = [(each["subject"], each["source"]) for each in confirmed(report)]
    assert found == [(subject, f"train.py:{line}")], summary(report)


@pytest.mark.parametrize(
    ("subject", "lines"),
    [
        ("Python's random", "np.random.rand()\ndata = [(x * random.random(), y) for x, y in data]  # cause\n"),
        ("NumPy's global generator", "name = random.random()\ndata[0][0].add_(np.random.rand())  # cause\n"),
        (
            "the order of a set, or a string's hash",
            "names = list({f'c{i}' for i in range(30)})  # cause\n"
            "data = [(x + names.index('c0') + 0.01 * names.index('c1'), y) for x, y in data]\n",
        ),
        ("a new generator", "own = random.Random()  # cause\ndata[0][0].add_(own.random())\n"),
        (
            "a new generator",
            "def noisy(batch):\n"
            "    rng = np.random.default_rng()  # cause\n"
            "    return batch[0] + rng.normal(), batch[1]\n"
            "data = torch.utils.data.DataLoader(data, None, collate_fn=noisy, num_workers=1)\n",
        ),
    ],
)
def test_the_source_that_matters_is_named_at_its_first_draw(tmp_path, subject, lines):
    script = edit(START, LOOP, lines + LOOP)
    assert_names(repeated(tmp_path, script), script, subject)


def test_a_script_without_a_seed_is_told_where_it_first_draws(tmp_path):
    script = edit(START, "torch.manual_seed(0)\n", "", "nn.Linear(16, 3))", "nn.Linear(16, 3))  # cause")
    assert_names(repeated(tmp_path, script), script, "the framework's generator")


@pytest.mark.parametrize(
    "lines",
    [
        "own = torch.Generator()\nown.seed()  # cause\ndata[0][0].add_(torch.rand(1, generator=own))\n",
        "import time\n"
        "def seed_all(seed):\n    np.random.seed(seed)\n    random.seed(seed)\n"
        "started = time.time()\n"
        "number = time.time_ns() % 2**31  # cause\n"
        "seed_all(number)\n"
        "data[0][0].add_(np.random.rand() + random.random())\n",
        "def start(_):\n    np.random.seed(os.getpid())  # cause\n"
        "def noisy(batch):\n    return batch[0] + np.random.rand(), batch[1]\n"
        "data = torch.utils.data.DataLoader(data, None, collate_fn=noisy, num_workers=2, worker_init_fn=start)\n",
    ],
    ids=["system", "clock", "worker"],
)
def test_a_seed_that_changes_is_named_where_it_is_made(tmp_path, warm_torch, lines):
    script = edit(START, LOOP, lines + LOOP)
    assert_names(repeated(tmp_path, script, warm_torch), script, "seed")


def test_chance_that_no_rerun_removes_confirms_no_op(tmp_path, warm_torch):
    report = repeated(tmp_path, edit(START, LOOP, "data[0][0].mul_(1 + os.getpid() % 997 / 997)\n" + LOOP), warm_torch)
    assert report["verdict"] == "diverged" and not confirmed(report), summary(report)


def test_a_kernel_whose_bits_vary_is_named(tmp_path, warm_torch):
    kernel = """\
@torch.library.custom_op("test::total", mutates_args=())
def total(x: torch.Tensor) -> torch.Tensor:
    order = np.random.default_rng(os.getpid()).permutation(x.shape[1])
    return sum(x[:, each] for each in order)
big = torch.randn(8, 200)
data = [(x + total(big)[:, None], y) for x, y in data]  # cause
"""
    report = repeated(tmp_path, edit(START, LOOP, kernel + LOOP), warm_torch)
    assert [(each["kind"], each["source"]) for each in confirmed(report)] == [("kernel", "train.py:17")], summary(
        report
    )


@pytest.mark.parametrize("listing", ["os.listdir('data')", "sorted(os.listdir('data'))"])
def test_a_result_that_depends_on_the_order_of_a_folder_is_noted(tmp_path, warm_torch, listing):
    (tmp_path / "data").mkdir()
    for name in "0123":
        (tmp_path / "data" / name).touch()
    report = repeated(
        tmp_path, edit(START, LOOP, f"data = [data[int(each)] for each in {listing}]\n" + LOOP), warm_torch
    )
    assert report["verdict"] == "identical"
    assert any("train.py:12 lists a folder" in note for note in report["notes"]) == ("sorted" not in listing)


def test_a_sampler_is_told_which_draw_bypasses_its_generator(tmp_path):
    script = """\
import torch
model = torch.nn.Linear(6, 6).requires_grad_(False)
model.load_state_dict({"weight": torch.eye(6), "bias": torch.ones(6)})
x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
for _ in range(10):
    x = x - 0.1 * model(x) + 0.05 * torch.randn_like(x)  # cause
print(x.tolist())
"""
    assert_names(repeated(tmp_path, script), script, "the framework's generator")
