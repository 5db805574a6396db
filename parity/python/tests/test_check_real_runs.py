"""A pass is about the real runs: nothing that the capture misses, and no damage by rounding, may pass."""

import json

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, confirmed, edit, run, summary

LOSS = "loss = F.cross_entropy(model(x), y)"
STEP = "    optimizer.step()\n"
MODEL = "nn.Linear(16, 3))"
WITH_SGD = edit(CLASSIFIER, "optim.Adam", "optim.SGD", "lr=0.01", "lr=0.1, momentum=0.9")


def autocast(script, dtype="bfloat16"):
    return edit(script, LOSS, f"with torch.autocast('cpu', torch.{dtype}):\n        {LOSS}")


SPOILING = edit(
    WITH_SGD,
    "torch.manual_seed",
    """\
import _thread, ctypes, time
from torch.utils._python_dispatch import _disable_current_modes
def floats(tensor):
    return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()))
def unseen(work):
    with _disable_current_modes(), torch.no_grad():
        return work()
def in_raw_thread(work):
    done = []
    _thread.start_new_thread(lambda: done.append(work()), ())
    while not done:
        time.sleep(0.001)
torch.manual_seed""",
    "for step,",
    "weight = model[0].weight\nfor step,",
)
KERNEL = """\
library = torch.library.Library("aten", "IMPL")
is_spoiling = False
def relu_backward(gradient, result, threshold):
    return gradient * (result > threshold) * (1.02 if is_spoiling else 1)
library.impl("threshold_backward", relu_backward, "CPU")
"""
CUSTOM = """\
@torch.library.custom_op("tests::tidy", mutates_args=("gradient",))
def tidy(gradient: torch.Tensor) -> None:
    gradient.mul_(1.02 if step > 2 and gradient.dtype == torch.float32 else 1)
"""


def before_update(line):
    return edit(SPOILING, STEP, f"    {line}\n{STEP}")


SPOILED = {
    "a gradient through a pointer": before_update("floats(weight.grad)[:] *= 1.01"),
    "one element of a gradient": before_update("floats(weight.grad)[5] *= 1.1"),
    "a gradient through NumPy": before_update("weight.grad.numpy()[:] *= 1.01"),
    "a gradient through DLPack": before_update("np.from_dlpack(weight.grad)[:] *= 1.01"),
    "a gradient through its storage": before_update("unseen(lambda: weight.grad.untyped_storage().fill_(0))"),
    "a gradient with the mode off": before_update("unseen(lambda: weight.grad.mul_(1.01))"),
    "a gradient replaced": before_update("weight.grad = unseen(lambda: weight.grad * 1.01)"),
    "a gradient in a raw thread": before_update("in_raw_thread(lambda: weight.grad.mul_(1.01))"),
    "a gradient on its way": edit(
        SPOILING,
        LOSS,
        "h = model(x)\n    h.register_hook(lambda g: floats(g).__imul__(1.01) is None or None)\n"
        "    loss = F.cross_entropy(h, y)",
    ),
    "a custom op, from its third call": edit(before_update("tidy(weight.grad)"), "weight = ", CUSTOM + "weight = "),
    "a kernel of PyTorch's, for one pass": edit(
        SPOILING,
        *("weight = ", KERNEL + "weight = "),
        *("    loss.backward()\n", "    is_spoiling = step == 3\n    loss.backward()\n    is_spoiling = False\n"),
    ),
    "an update inside the step": edit(
        SPOILING, "weight = ", "optimizer.register_step_post_hook(lambda *_: floats(weight).__imul__(1.001))\nweight = "
    ),
    "an update after the step": SPOILING + "    floats(weight)[:] *= 1.001\n",
    "the last update alone": SPOILING + "floats(weight)[:] *= 1.001\n",
    "the momentum": SPOILING + "    floats(optimizer.state[weight]['momentum_buffer'])[:] *= 1.01\n",
    "a gradient under autocast": autocast(before_update("floats(weight.grad)[:] *= 1.2")),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_correct_pair_that_is_spoiled_unseen_never_passes(tmp_path, warm_torch, name):
    (tmp_path / "sound.py").write_text(SPOILING)
    (tmp_path / "spoiled.py").write_text(SPOILED[name])
    done = run(tmp_path, "sound.py", "spoiled.py", "--python", warm_torch, "--reruns", 0, "--json", "-")
    if done.returncode == 2:
        assert "spoiled.py cannot be judged: at step 3" in done.stderr
    else:
        assert json.loads(done.stdout)["verdict"] == "diverged"


def test_a_write_through_a_pointer_that_changes_nothing_is_no_alarm(check):
    assert check(SPOILING, before_update("floats(weight.grad)[:] *= 1"))["verdict"] == "identical"


def test_an_unseen_write_that_does_what_the_other_side_does_passes_and_is_named(check):
    report = check(before_update("weight.grad.mul_(0.5)"), before_update("floats(weight.grad)[:] *= 0.5"))
    assert_passes(report)
    assert any("cannot see" in note for note in report["notes"])


PURE_BF16 = edit(CLASSIFIER, MODEL, f"{MODEL}.bfloat16()  # cause", "model(x)", "model(x.bfloat16()).float()")
POSITIONS = edit(
    CLASSIFIER,
    *("model(x)", "model(x + positions.view(8, 6).sin().float())"),
    *("for step,", "positions = torch.arange(1001, 1049, dtype=torch.float32)  # cause\nfor step,"),
)
SMALL_LOSS = edit(CLASSIFIER, "loss.backward()", "(loss * 1e-7).backward()", "lr=0.01", "lr=0.01, eps=1e-20")
AVERAGED = edit(
    CLASSIFIER,
    *("for step,", "average = [each.detach().clone() for each in model.parameters()]\nfor step,"),
    STEP,
    STEP
    + "    for old, new in zip(average, model.parameters()):\n"
    + "        old.lerp_(new.detach().to(old), 0.001)  # cause\n",
)
LARGE = edit(CLASSIFIER, "model(x), y)", "model(x * 1e5), y)  # cause")
MASTERS = edit(
    PURE_BF16,
    *(
        "  # cause",
        "",
        "optimizer = ",
        "masters = [each.detach().float() for each in model.parameters()]\noptimizer = ",
    ),
    *("Adam(model.parameters(), lr=0.01)", "Adam(masters, lr=1e-5)", "optimizer.zero_grad", "model.zero_grad"),
    STEP,
    "    for master, weight in zip(masters, model.parameters()):\n        master.grad = weight.grad.to(master)\n"
    + STEP
    + "    for master, weight in zip(masters, model.parameters()):\n        weight.data.copy_(master)\n",
)
FLAT_MASTER = edit(
    MASTERS[: MASTERS.index("    for master")],
    *("[each.detach().float() for", "[torch.cat([each.detach().float().flatten() for", "()]\nopt", "()])]\nopt"),
) + (
    "    masters[0].grad = torch.cat([each.grad.flatten() for each in model.parameters()]).float()\n"
    + STEP
    + "    parts = masters[0].split([each.numel() for each in model.parameters()])\n"
    + "    for part, weight in zip(parts, model.parameters()):\n"
    + "        weight.data.copy_(part.view_as(weight))\n"
)
MASTERS_INSIDE = edit(
    PURE_BF16,
    "  # cause",
    "",
    "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)",
    """class WithMasters(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            if weight not in self.state:
                self.state[weight]["master"] = weight.float()
            weight.copy_(self.state[weight]["master"].sub_(weight.grad, alpha=1e-4))
optimizer = WithMasters(model.parameters(), {})""",
)

DAMAGED = {
    "masters that are in 16 bits too": (
        MASTERS_INSIDE,
        edit(MASTERS_INSIDE, "weight.float()", "weight.clone()", ".bfloat16()\n", ".bfloat16()  # cause\n"),
        1,
        "% of the weights do not move",
    ),
    "weights that do not move": (
        edit(CLASSIFIER, "lr=0.01", "lr=1e-5"),
        edit(PURE_BF16, "lr=0.01", "lr=1e-5"),
        1,
        "% of the weights do not move",
    ),
    "positions": (POSITIONS, edit(POSITIONS, "torch.float32", "torch.bfloat16"), 1, "above 1000 fall together"),
    "underflow": (
        SMALL_LOSS,
        edit(autocast(SMALL_LOSS, "float16"), "model(x), y)", "model(x), y)  # cause"),
        1,
        "zero",
    ),
    "an average that does not move": (
        AVERAGED,
        edit(AVERAGED, "each.detach().clone()", "each.detach().bfloat16()"),
        2,
        "averaged weights do not move",
    ),
    "an average that moves astray": (
        in_terms := edit(AVERAGED, "lerp_(new.detach().to(old), 0.001)", "mul_(0.99).add_(new.detach(), alpha=0.01)"),
        edit(in_terms, "each.detach().clone()", "each.detach().bfloat16()"),
        2,
        "averaged weights do not move",
    ),
    "an epsilon that f16 cannot hold": (
        CLASSIFIER,
        edit(PURE_BF16, ".bfloat16()", ".half()"),
        1,
        "the update",
    ),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_by_rounding_is_a_cause_with_its_cost(check, tmp_path, name):
    left, right, step, cost = DAMAGED[name]
    assert cost in assert_cause(tmp_path, check(left, right, flags=["--reruns", 0]), step, "precision")["right"]


def test_a_loss_that_overflows_diverges(check):
    right = edit(LARGE, "loss = ", "with torch.autocast('cpu', torch.float16): loss = ")
    assert check(LARGE, right, flags=["--reruns", 0])["first"]["step"] == 1


def test_an_op_that_writes_its_other_operand_is_no_wrong_kernel(check):
    script = CLASSIFIER + "    total = loss.detach().clone()\n    total -= total\n"
    assert check(script, script)["verdict"] == "identical"


def test_damage_that_both_sides_have_is_a_health_finding(check):
    script = edit(PURE_BF16, "lr=0.01", "lr=1e-5")
    report = check(script, edit(script, "lr=1e-5", "lr=1e-5, fused=True"))
    assert_passes(report)
    assert {finding["kind"] for finding in report["health"]} == {"precision"}


KAHAN = """\
class Kahan(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            rest = self.state[weight].setdefault("rest", torch.zeros_like(weight)).add_(weight.grad, alpha=-1e-4)
            old = weight.clone()
            rest.add_(old - weight.add_(rest))
optimizer = Kahan(model.parameters(), {})"""
SCALED = edit(
    autocast(CLASSIFIER, "float16"),
    *("for step,", "scaler = torch.amp.GradScaler('cpu', init_scale=2.0**12)\nfor step,"),
    *("loss.backward()", "scaler.scale(loss).backward()", STEP, "    scaler.step(optimizer)\n    scaler.update()\n"),
)
OVERFLOWING = edit(SCALED, "2.0**12", "2.0**20", "optim.Adam", "optim.AdamW", "range(4)", "range(12)")
ADAM = "optimizer = torch.optim.Adam(model.parameters(), lr=0.01)"
STOCHASTIC = """\
class Stochastic(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            exact = weight.float() - 1e-4 * weight.grad
            bits = exact.view(torch.int32) + torch.randint(1 << 16, weight.shape, dtype=torch.int32)
            weight.copy_((bits & -(1 << 16)).view(torch.float32))
optimizer = Stochastic(model.parameters(), {})"""

HEALTHY = {
    "autocast": (CLASSIFIER, autocast(CLASSIFIER)),
    "scaled f16": (CLASSIFIER, SCALED),
    "pure bf16": (CLASSIFIER, PURE_BF16),
    "stochastic rounding": (edit(PURE_BF16, ADAM, STOCHASTIC),) * 2,
    "one flat master against one for each weight": (MASTERS, FLAT_MASTER),
    "masters inside the optimizer": (edit(CLASSIFIER, "optim.Adam", "optim.SGD", "0.01", "1e-4"), MASTERS_INSIDE),
    "compensated summation": (
        edit(CLASSIFIER, "optim.Adam", "optim.SGD", "lr=0.01", "lr=1e-4"),
        edit(PURE_BF16, ADAM, KAHAN),
    ),
    "fused under a scaler that overflows": (OVERFLOWING, edit(OVERFLOWING, "lr=0.01", "lr=0.01, fused=True")),
    "a weight from NumPy that rests on the outputs": (
        weighted := edit(
            CLASSIFIER,
            "    loss.backward()",
            "    sizes = np.abs(model(x).detach().float().numpy()).mean(0, keepdims=True)\n"
            "    (loss * torch.from_numpy(sizes).mean()).backward()",
        ),
        edit(autocast(weighted), "    sizes = ", "        sizes = "),
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_low_precision_passes(check, name):
    report = check(*HEALTHY[name])
    assert_passes(report)
    assert not report["health"], summary(report)


def test_fused_and_plain_updates_agree_under_a_scaler_that_overflows(check):
    scaler = "scaler = torch.amp.GradScaler('cpu', init_scale=2.0**19)\ndata = "
    step = "    scaler.scale(loss).backward()\n    scaler.step(optimizer)\n    scaler.update()\n"
    loss = "    with torch.autocast('cpu', torch.float16):\n        loss = F."
    plain = edit(
        CLASSIFIER, "data = ", scaler, "    loss.backward()\n    optimizer.step()\n", step, "    loss = F.", loss
    )
    plain = edit(plain, "Adam(", "AdamW(", "range(4)", "range(12)")
    report = check(plain, edit(plain, "lr=0.01", "lr=0.01, fused=True"))
    assert_passes(report)
    assert report["judged_steps"] >= 5 and any("overflowed" in note for note in report["notes"])


def test_a_printed_loss_excuses_no_number_that_does_not_rest_on_it(check):
    schedule = "schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)\nfor step,"
    left = edit(CLASSIFIER, "for step,", schedule) + "    schedule.step()\n    print(loss.item())\n"
    report = check(left, edit(autocast(left), "1000", "200"), flags=["--reruns", 0])
    assert report["first"]["step"] == 2
    assert [cause["subject"] for cause in confirmed(report)] == ["lr"]
