"""One script against f64 and against finite differences."""

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, edit

RULE = """\
class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3
    @staticmethod
    def backward(context, gradient):
        return gradient * 3.003 * context.saved_tensors[0] ** 2  # cause
"""
WRONG_RULE = edit(
    CLASSIFIER, "torch.manual_seed", RULE + "torch.manual_seed", "model(x)", "model[1:](Cube.apply(model[0](x)))"
)

KERNEL = """\
@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * (2 if x.dtype == torch.float64 else 2.01)
"""

MEANT = {
    "detach": "model(x) * model(x).detach()",
    "no_grad": "model(x) - torch.no_grad()(model)(x * 2)",
    "data": "model(x) * model[0].weight.data.sum()",
    "new leaf": "model[1:](model[0](x).detach().requires_grad_()) + model(x)",
    "straight through": "(lambda h: h + (h.round() - h).detach())(model(x))",
    "ties": "F.max_pool1d(model(x).relu().repeat_interleave(2, 1), 2)",
    "padding row": "model(x) + F.embedding(y, model[3].weight, padding_idx=0)[:, :3]",
    "right rule": "Cube.apply(model(x))",
    "spectral norm": "normed(model(x))",
}


@pytest.mark.parametrize("name", MEANT)
def test_a_gradient_that_is_as_meant_passes(check, name):
    preamble = edit(RULE, "3.003", "3") + "normed = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3))\n"
    assert_passes(check(edit(CLASSIFIER, "model(x)", MEANT[name], "optimizer = ", preamble + "optimizer = ")))


def test_one_update_that_feeds_the_next_loss_is_no_dropped_gradient(check):
    script = """\
import torch
from torch import nn
maker, critic = nn.Linear(4, 5), nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
optimizers = [torch.optim.SGD(net.parameters(), 0.5) for net in (critic, maker)]
fake = maker(torch.randn(6, 4))
for optimizer, x in zip(optimizers, (fake.detach(), fake)):
    optimizer.zero_grad()
    critic(x).square().mean().backward()
    optimizer.step()
"""
    assert_passes(check(script))


def test_a_wrong_rule_is_found_by_finite_differences(check, tmp_path):
    assert "1.001 times" in assert_cause(tmp_path, check(WRONG_RULE), 1, "gradient")["advice"]


def test_a_rule_can_be_ignored_by_its_line(check):
    report = check(WRONG_RULE, flags=["--ignore", "left.py:13"])
    assert_passes(report)
    assert any("left.py:13" in note for note in report["notes"])


def test_a_kernel_that_is_far_from_f64_is_found(check, tmp_path):
    script = edit(
        CLASSIFIER, "torch.manual_seed", KERNEL + "torch.manual_seed", "model(x), y)", "model(twice(x)), y)  # cause"
    )
    assert_cause(tmp_path, check(script), 1, "kernel")


SOUND_KERNELS = {
    "an LSTM without biases": "F.cross_entropy(nn.LSTM(3, 3, bias=False)(model(x))[0], y)",
    "CTC's table, which is partly unwritten": (
        "F.ctc_loss(model(x).view(4, 2, 3).log_softmax(2), torch.tensor([[1, 2], [2, 1]]), (4, 2), (2, 1))"
    ),
    "GELU far below zero": "F.cross_entropy(model(x) + F.gelu(model(x) / 9 - 5.5), y)",
    "underflow": "F.cross_entropy(model(x) + (model(x) - 200).exp(), y)",
    "the signs of eigenvectors": "torch.linalg.eigvalsh((lambda h: h @ h.T)(model[:2](x)))[-1]",
    "the signs of singular vectors": "torch.linalg.matrix_norm(model[:2](x), 'nuc')",
    "a saturated logistic loss": "F.binary_cross_entropy_with_logits(model(x) - 15, torch.zeros(8, 3))",
}


@pytest.mark.parametrize("name", SOUND_KERNELS)
def test_a_sound_kernel_is_not_blamed(check, name):
    assert_passes(check(edit(CLASSIFIER, "F.cross_entropy(model(x), y)", SOUND_KERNELS[name])))


def test_the_second_derivative_of_abs_is_replayed(check):
    penalty = "torch.autograd.grad(model(x.requires_grad_()).abs().sum(), x, create_graph=True)[0].norm()"
    report = check(edit(CLASSIFIER, "F.cross_entropy(model(x), y)", penalty))
    assert_passes(report)
    assert not [note for note in report["notes"] if "not judged" in note]


def test_unwritten_memory_is_no_cause(check, tmp_path):
    loss = SOUND_KERNELS["CTC's table, which is partly unwritten"]
    script = edit(CLASSIFIER, "F.cross_entropy(model(x), y)", loss)
    assert_cause(tmp_path, check(script, edit(script, "lr=0.01)", "lr=0.02)  # cause")), 1, "attribute")


def test_a_miscompiled_graph_is_found(check, tmp_path):
    sabotage = """\
def swap(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
        node.target = torch.ops.aten.tanh.default
torch._inductor.config.post_grad_custom_post_pass = swap
@torch.compile
def prepare(x):
    return torch.sin(x)  # cause
"""
    script = edit(CLASSIFIER, "torch.manual_seed", sabotage + "torch.manual_seed", "model(x)", "model(prepare(x))")
    assert_cause(tmp_path, check(script), 1, "kernel")


def test_an_op_without_an_f64_form_is_named(check):
    only_f32 = edit(
        KERNEL, "return x * (2 if x.dtype == torch.float64 else 2.01)", "return x @ torch.eye(6, dtype=torch.float32)"
    )
    report = check(edit(CLASSIFIER, "torch.manual_seed", only_f32 + "torch.manual_seed", "model(x)", "model(twice(x))"))
    assert_passes(report)
    assert any("twice" in note and "not judged" in note for note in report["notes"])


def test_a_nan_is_traced_to_the_op_that_made_it(check):
    report = check(
        edit(
            CLASSIFIER,
            "    loss = F.cross_entropy(model(x), y)",
            "    h = model(x).sqrt()\n    loss = F.cross_entropy(h, y)",
        )
    )
    assert report["verdict"] == "diverged"
    assert {(finding["kind"], finding["source"]) for finding in report["health"]} == {("non-finite", "left.py:12")}
