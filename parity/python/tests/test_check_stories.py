"""A cause is at the line that differs, and says what was observed there."""

import re
import sys
from pathlib import Path

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, confirmed, edit, report_of, run, summary

STEP, BACKWARD = "    optimizer.step()\n", "    loss.backward()\n"
REPLAY = ["--reruns", 0]
BY_HAND = edit(CLASSIFIER, STEP, "    for group in optimizer.param_groups:\n        group['lr'] = 0.1 / step\n" + STEP)
SCHEDULED = edit(CLASSIFIER, "data = ", "schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)\ndata = ")
LOADED = edit(
    CLASSIFIER,
    *("data = [(torch.randn(8, 6), torch.randint(3, (8,))) for _ in range(4)]", "ROWS\ndata = LOADER"),
    *("LOADER", "torch.utils.data.DataLoader(Rows(), batch_size=8, num_workers=1, collate_fn=collate)"),
    "ROWS",
    """class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 32
    def __getitem__(self, row):
        return np.sin(np.arange(6, dtype="float32") * row), row % 3
def collate(rows):
    return torch.tensor(np.stack([x for x, _ in rows])), torch.tensor([y for _, y in rows])""",
)


@pytest.mark.parametrize("flags", [[], REPLAY], ids=["rerun", "replay"])
def test_a_schedule_that_writes_the_rate_is_named_by_that_line(check, tmp_path, flags):
    report = check(BY_HAND, edit(BY_HAND, "/ step", "/ step**2  # cause"), flags=flags)
    cause = assert_cause(tmp_path, report, 2, "attribute")
    assert (cause["subject"], cause["left"], cause["right"]) == ("lr", "0.05", "0.025")


@pytest.mark.parametrize("flags", [[], REPLAY], ids=["rerun", "replay"])
def test_a_scheduler_that_is_stepped_elsewhere_is_named_by_its_step(check, tmp_path, flags):
    early = edit(SCHEDULED, BACKWARD, "    schedule.step()  # cause\n" + BACKWARD)
    assert_cause(tmp_path, check(SCHEDULED + "    schedule.step()\n", early, flags=flags), 1, "attribute")


@pytest.mark.parametrize(
    "change", [("* row), row % 3", "* row * 2), row % 3  # cause"), ("y in rows])", "y in rows[::-1]])  # cause")]
)
def test_an_edit_in_a_worker_or_collator_is_named(check, tmp_path, change):
    assert_cause(tmp_path, check(LOADED, edit(LOADED, *change)), 1, "data")


def test_data_from_outside_has_no_confirmed_line_without_a_rerun(check):
    report = check(LOADED, edit(LOADED, "* row)", "* row * 2)"), flags=REPLAY)
    assert report["causes"] and not confirmed(report)


def test_a_batch_norm_under_ddp_is_named_and_not_the_wrapper(tmp_path, warm_torch):
    one = edit(CLASSIFIER, "nn.LayerNorm(16)", "norm", "model = ", "norm = nn.BatchNorm1d(16)  # cause\nmodel = ")
    wrap = "torch.distributed.init_process_group('gloo')\nmodel = nn.parallel.DistributedDataParallel(model)\n"
    shard = "model(x.chunk(2)[torch.distributed.get_rank()]), y.chunk(2)[torch.distributed.get_rank()]"
    (tmp_path / "one.py").write_text(one)
    (tmp_path / "ranks.py").write_text(edit(one, "optimizer = ", wrap + "optimizer = ", "model(x), y", shard))
    report = report_of(tmp_path, "one.py", "torchrun --nproc-per-node 2 ranks.py", "--python", warm_torch)
    cause = assert_cause(tmp_path, report, 1, "structure")
    assert "BatchNorm1d" in cause["advice"] and "DistributedDataParallel" not in str(cause)


def test_a_resume_that_loses_a_generator_names_the_draw(tmp_path, warm_torch):
    resume = """first = 0
if len(__import__("sys").argv) > 1:
    weights, moments = torch.load("saved.pt")
    model.load_state_dict(weights), optimizer.load_state_dict(moments)
    first = 2
for step, (x, y) in enumerate(data[first:], first + 1):
    x = x + torch.randn(8, 6)  # cause
"""
    save = "    if step == 2:\n        torch.save((model.state_dict(), optimizer.state_dict()), 'saved.pt')\n"
    (tmp_path / "a.py").write_text(edit(CLASSIFIER, "for step, (x, y) in enumerate(data, 1):\n", resume) + save)
    for sides, skip in ((["a.py", "a.py --resume"], "2,0"), (["a.py --resume", "a.py"], "0,2")):
        report = report_of(tmp_path, *sides, "--skip", skip, "--python", warm_torch)
        assert [(each["kind"], each["source"]) for each in confirmed(report)] == [("data", "a.py:16")]
        assert "other states" in confirmed(report)[0]["advice"]


@pytest.mark.parametrize("freezing", ["model[1].requires_grad_(False)", "model[3].bias.requires_grad = False"])
def test_a_frozen_weight_is_named_by_the_line_that_froze_it(check, tmp_path, freezing):
    right = edit(CLASSIFIER, "data = ", f"{freezing}  # cause\ndata = ")
    assert_cause(tmp_path, check(CLASSIFIER, right, flags=REPLAY), 1, "state-write")


def test_a_flag_that_shifts_a_shuffled_loader_is_named_by_its_draw(tmp_path, warm_torch):
    peek = "if len(__import__('sys').argv) > 1:\n    print(torch.randperm(5))  # cause\nfor step,"
    (tmp_path / "a.py").write_text(edit(LOADED, "batch_size=8", "batch_size=8, shuffle=True", "for step,", peek))
    assert_cause(tmp_path, report_of(tmp_path, "a.py", "a.py --peek", "--python", warm_torch), 1, "data")


def test_a_loss_that_broadcasts_shows_the_shapes(check, tmp_path):
    left = edit(CLASSIFIER, "F.cross_entropy(model(x), y)", "(model(x)[:, 0] - y).square().mean()")
    right = edit(left, "[:, 0] - y).square().mean()", "[:, :1] - y).square().mean()  # cause")
    cause = assert_cause(tmp_path, check(left, right, flags=REPLAY), 1, "structure")
    assert cause["right"] == "[8, 1] with [8] gives [8, 8]"


def test_a_loss_scale_that_is_never_taken_out_shows_its_factor(check, tmp_path):
    right = edit(CLASSIFIER, BACKWARD, "    (loss * 1024).backward()  # cause\n")
    cause = assert_cause(tmp_path, check(CLASSIFIER, right, flags=REPLAY), 1, "gradient")
    assert (cause["subject"], cause["right"]) == ("loss scale", "1024") and "remove" not in cause["advice"]


def test_a_hook_that_compilation_drops_is_named(check, tmp_path):
    hook = """def halve(layer, inputs, output):
    return output / 2  # cause
model = torch.compile(model, backend="aot_eager")
"""
    late = "    if step == 1:\n        last.register_forward_hook(halve)\n"
    script = edit(CLASSIFIER, "data = ", "last = model[3]\n" + hook + "data = ") + late
    report = check(script)
    assert report["first"]["step"] == 2 and [each["source"] for each in confirmed(report)] == ["left.py:11"]


def test_a_library_on_the_path_or_behind_a_link_is_no_users_code(tmp_path):
    library = tmp_path / "libraries"
    (library / "norms-1.0.dist-info").mkdir(parents=True)
    (library / "norms-1.0.dist-info/RECORD").write_text("norms.py,,\n")
    (library / "norms.py").write_text("def scaled(x, by):\n    return x * by\n")
    (tmp_path / "linked").symlink_to(sys.prefix)
    left = edit(CLASSIFIER, "import copy", "import norms", "model(x), y)", "norms.scaled(model(x), 2.0), y)")
    (tmp_path / "a.py").write_text(left)
    (tmp_path / "b.py").write_text(edit(left, "2.0), y)", "3.0), y)  # cause"))
    python = Path("linked", Path(sys.executable).relative_to(sys.prefix))
    report = report_of(tmp_path, *(f"PYTHONPATH=libraries {python} {name}" for name in ("a.py", "b.py")), *REPLAY)
    assert assert_cause(tmp_path, report, 1, "constant")["library_source"].endswith("libraries/norms.py:2")


def test_an_optimizer_that_only_wraps_another_is_not_said_to_be_idle(check):
    # As Lightning Fabric makes one: of the same class, without running its constructor's work on parameters.
    wrapper = """class Wrapper(torch.optim.Adam):
    def __init__(self, inner):
        self.__dict__.update(inner.__dict__, inner=inner)
    def step(self):
        self.inner.step()
optimizer = Wrapper(optimizer)
"""
    report = check(CLASSIFIER, edit(CLASSIFIER, "data = ", wrapper + "data = "))
    assert_passes(report)
    assert not report["notes"] and report["steps"] == 4, summary(report)


@pytest.mark.parametrize("flags", [[], REPLAY], ids=["rerun", "replay"])
def test_a_split_batch_gives_all_its_causes(check, flags):
    parts = "    for x, y in zip(x.chunk(2), y.chunk(2)):\n        F.cross_entropy(model(x), y).backward()\n"
    right = edit(CLASSIFIER, "    loss = F.cross_entropy(model(x), y)\n" + BACKWARD, parts, "0.01", "0.02")
    report = check(CLASSIFIER, edit(right, "Norm(16)", "Norm(16, eps=0.01)"), flags=flags)
    assert sorted(each["subject"] for each in confirmed(report)) == ["eps", "lr", "weights of the batch's parts"]


def test_the_page_shows_the_edit_and_the_rate_before_what_agrees(tmp_path, warm_torch):
    left = edit(BY_HAND, "LayerNorm", "BatchNorm1d")
    (tmp_path / "a.py").write_text(left)
    (tmp_path / "b.py").write_text(edit(left, "/ step", "/ step**2"))
    run(tmp_path, "a.py", "b.py", "--python", warm_torch, "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r"<h2>(\w+)", page)[:3] == ["1", "Settings", "Losses"]
    assert re.search(r"class=removed>.*step\*\*2.*class=added>", page)
    assert "that agreed at the first divergence" in page


NORM = "h = F.layer_norm(model[0](x), (16,), model[1].weight, model[1].bias)"
WITH_FUNCTIONS = edit(
    CLASSIFIER, "loss = F.cross_entropy(model(x), y)", f"{NORM}\n    loss = F.cross_entropy(model[2:](h), y)"
)
NORM_BY_HAND = edit(
    WITH_FUNCTIONS,
    NORM,
    """h = model[0](x)
    h = h - h.mean(1, keepdim=True)
    spread = h.square().mean(1, keepdim=True)
    h = h / (spread + 1e-5).sqrt()
    h = h * model[1].weight + model[1].bias""",
)


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("square().mean(1, keepdim=True)", "square().sum(1, keepdim=True)", "a sum and a mean"),
        ("h - h.mean(1, keepdim=True)", "h + h.mean(1, keepdim=True)", "the other sign"),
        ("1e-5).sqrt()", "0.037).sqrt()", "with 1e-05 as the constant"),
    ],
)
def test_a_slip_in_code_by_hand_is_named_and_not_the_first_line_that_differs(check, tmp_path, old, new, change):
    report = check(WITH_FUNCTIONS, edit(NORM_BY_HAND, old, new + "  # cause"), flags=REPLAY)
    (cause,) = confirmed(report)
    assert change in assert_cause(tmp_path, report, 1, cause["kind"])["advice"]


def test_lines_that_no_replay_tells_apart_are_listed_and_not_confirmed(check):
    losses = ["square().sum(1)\n    loss = size.mean().sqrt()", "abs().sum(0)\n    loss = size.max()"]
    sides = [edit(CLASSIFIER, "loss = F.cross_entropy(model(x), y)", "size = model(x)." + each) for each in losses]
    report = check(*sides, flags=REPLAY)
    assert not confirmed(report) and "right.py:12, right.py:13" in report["causes"][0]["advice"], summary(report)


def test_a_hand_written_optimizer_is_judged_by_its_ops_and_not_its_class(check, tmp_path):
    own = """class Own(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            power = self.state[weight].get("power", 0) + weight.grad**2
            size = (power + 0.01).sqrt()  # cause
            weight -= 0.01 * weight.grad / size
            self.state[weight]["power"] = power
optimizer = Own(model.parameters(), {})
"""
    left = edit(CLASSIFIER, "Adam(", "Adagrad(", "lr=0.01", "lr=0.01, eps=0.01")
    right = edit(CLASSIFIER, "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)\n", own)
    assert_cause(tmp_path, check(left, right, flags=REPLAY), 1, "structure")


def test_trying_slips_on_a_fused_kernel_does_not_crash_the_replay(check):
    fused = edit(
        CLASSIFIER,
        *("nn.Linear(6, 16), nn.LayerNorm(16), nn.ReLU()", "nn.LSTM(6, 16)", "model(x)", "model[1](model[0](x)[0])"),
    )
    loop = """h = c = torch.zeros(16)
    states = []
    for row in x:
        gates = model[0].weight_ih_l0 @ row + model[0].weight_hh_l0 @ h
        f, i, g, o = (gates + model[0].bias_ih_l0 + model[0].bias_hh_l0).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    loss = """
    report = check(fused, edit(fused, "loss = ", loop, "model[0](x)[0]", "torch.stack(states)"), flags=REPLAY)
    assert report["causes"] and not any("replayed" in note for note in report["notes"]), summary(report)
