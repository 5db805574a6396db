"""The portable forms of CUDA's ops against PyTorch's own arithmetic on the CPU, and the ops that have none."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.bias import causal_lower_right

from lockstep_check.pytorch.operators import named_arguments, operator_named, schema_of
from lockstep_check.pytorch.stand_ins import IN_F64, OF_ACCELERATORS

DOCS = Path(__file__).parents[3] / "docs/devices.md"


def portable(name, *args, **kwargs):
    """Calls the stand-in as a replay does: by the names in the operator's schema, with None for what is left out."""
    schema = schema_of(operator_named(f"aten.{name}.default"))
    named = {**dict.fromkeys(schema.arguments), **named_arguments(schema, args, kwargs)}
    assert set(kwargs) <= {*schema.arguments, "keep"}
    results = OF_ACCELERATORS[f"aten.{name}.default"](**{**named, **kwargs})
    assert len(schema.fresh) == 1 or len(results) == len(schema.fresh)
    return results


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_close(found, expected):
    torch.testing.assert_close(list(found), list(expected), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "kind", ["flash_attention", "efficient_attention", "cudnn_attention", "fused_attention_overrideable"]
)
@pytest.mark.parametrize("variant", ["plain", "causal", "dropout", "bias"])
def test_attention(kind, variant):
    q, k, v, seed, bias = leaves((2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8), (2, 4, 3, 8), (2, 4, 3, 5))
    shared = {"query": q, "key": k, "value": v, "is_causal": variant == "causal", "scale": 0.3, "dropout_p": 0.0}
    mask, keep = None, None
    if variant == "causal":
        mask = causal_lower_right(3, 5)._materialize() if kind == "flash_attention" else torch.ones(3, 5).tril() > 0
    if variant == "bias" and kind != "flash_attention":
        shared["attn_bias"] = mask = bias.index_fill(2, torch.tensor(1), -torch.inf)
    if variant == "dropout":
        shared.update(dropout_p=0.25, keep=(keep := bias > -0.5))
    mask = torch.zeros(3, 5).double().masked_fill(~mask, -torch.inf) if variant == "causal" else mask
    math = torch.ops.aten._scaled_dot_product_attention_math
    expected = math(q, k, v, mask, shared["dropout_p"], False, keep, scale=0.3, enable_gqa=True)[0]
    assert_close(portable(f"_scaled_dot_product_{kind}", **shared)[:1], [expected])
    given = {"grad_out_" if kind == "efficient_attention" else "grad_out": seed}
    gradients = portable(f"_scaled_dot_product_{kind}_backward", **shared, **given)
    assert_close(gradients[:3], torch.autograd.grad(expected, (q, k, v), seed))


def test_batch_norm_whole_and_in_parts():
    x, weight, bias, seed = leaves((5, 3, 2, 2), 3, 3, (5, 3, 2, 2))
    expected, whole, parted = ([torch.zeros(3).double(), torch.ones(3).double()] for _ in range(3))
    y = F.batch_norm(x, *expected, weight, bias, True, 0.2, 0.01)
    gradients = torch.autograd.grad(y, (x, weight, bias), seed)
    with torch.no_grad():
        found, mean, inverse, _ = portable("cudnn_batch_norm", x, weight, bias, *whole, True, 0.2, 0.01)
        assert_close([found, *whole], [y, *expected])
        assert_close(portable("cudnn_batch_norm_backward", x, seed, weight, *whole, mean, inverse, 0.01), gradients)

        counts = torch.tensor([8.0, 12.0]).double()
        parts = map(
            torch.stack, zip(*(portable("batch_norm_stats", each, 0.01) for each in x.split([2, 3])), strict=True)
        )
        mean, inverse = portable("batch_norm_gather_stats_with_counts", x, *parts, *parted, 0.2, 0.01, counts)
        assert_close([portable("batch_norm_elemt", x, weight, bias, mean, inverse, 0.01), *parted], [y, *expected])
        sums = portable("batch_norm_backward_reduce", seed, x, mean, inverse, weight, True, True, True)
        of_x = portable("batch_norm_backward_elemt", seed, x, mean, inverse, weight, *sums[:2], counts)
        assert_close([of_x, *sums[2:]], gradients)


def test_rms_norm():
    x, weight, seed = leaves((2, 3, 4), (3, 4), (2, 3, 4))
    y, inverse = portable("_fused_rms_norm", x, [3, 4], weight, 0.01)
    expected = F.rms_norm(x, [3, 4], weight, 0.01)
    gradients = portable("_fused_rms_norm_backward", seed, x, [3, 4], inverse, weight, [True, True])
    assert_close([y, *gradients], [expected, *torch.autograd.grad(expected, (x, weight), seed)])


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        (0, nn.RNN, {"nonlinearity": "relu"}),
        (1, nn.RNN, {"bias": False}),
        (2, nn.LSTM, {"bidirectional": True, "batch_first": True}),
        (2, nn.LSTM, {"proj_size": 2}),
        (2, nn.LSTM, {"proj_size": 2, "bias": False}),
        (3, nn.GRU, {"bidirectional": True}),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_recurrences(mode, kind, options, is_packed):
    module = kind(3, 4, 2, dtype=torch.float64, **options)
    rows, sizes = 2 + 2 * module.bidirectional, [3, 2, 2, 1] if is_packed else []
    shape = (8, 3) if is_packed else (3, 4, 3) if module.batch_first else (4, 3, 3)
    x, hidden, cell = leaves(shape, (rows, 3, module.proj_size or 4), (rows, 3, 4))
    state, weights = [hidden, cell][: 1 + (mode == 2)], module._flat_weights
    given = nn.utils.rnn.PackedSequence(x, torch.tensor(sizes)) if is_packed else x
    output, last = module(given, tuple(state) if mode == 2 else hidden)
    expected = [output.data if is_packed else output, *(last if mode == 2 else [last])]
    shared = {"input": x, "weight": weights, "weight_stride0": len(weights) // rows, "hx": hidden, "mode": mode}
    shared |= {"cx": cell if mode == 2 else None, "num_layers": 2, "dropout": 0.0, "train": True, "batch_sizes": sizes}
    shared |= {"batch_first": module.batch_first, "bidirectional": module.bidirectional}
    assert_close(portable("_cudnn_rnn", **shared)[: len(expected)], expected)
    seeds = [each.detach().cos() for each in expected]
    named = dict(zip(("grad_output", "grad_hy", "grad_cy"), seeds, strict=False))
    *first, of_weights = portable("_cudnn_rnn_backward", **shared, **named, output_mask=[True] * 4)
    assert_close([*first[: 1 + len(state)], *of_weights], torch.autograd.grad(expected, [x, *state, *weights], seeds))


def test_fused_cells():
    x, hidden, cell, seed = leaves((2, 3), (2, 4), (2, 4), (2, 4))
    lstm, gru = nn.LSTMCell(3, 4).double(), nn.GRUCell(3, 4).double()
    expected = lstm(x, (hidden, cell))
    *found, kept = portable(
        "_thnn_fused_lstm_cell", x @ lstm.weight_ih.T, hidden @ lstm.weight_hh.T, cell, lstm.bias_ih, lstm.bias_hh
    )
    of_gates, *rest = portable("_thnn_fused_lstm_cell_backward_impl", seed, 2 * seed, cell, found[1], kept, True)
    gradients = torch.autograd.grad(expected, (x, cell, lstm.bias_ih), (seed, 2 * seed))
    assert_close([*found, of_gates @ lstm.weight_ih, *rest], [*expected, *gradients])

    found, kept = portable(
        "_thnn_fused_gru_cell", x @ gru.weight_ih.T, hidden @ gru.weight_hh.T, hidden, gru.bias_ih, gru.bias_hh
    )
    of_input, of_hidden, direct, *biases = portable("_thnn_fused_gru_cell_backward", seed, kept, True)
    gradients = torch.autograd.grad(expected := gru(x, hidden), (x, hidden, gru.bias_ih, gru.bias_hh), seed)
    assert_close([found, of_input @ gru.weight_ih, of_hidden @ gru.weight_hh + direct, *biases], [expected, *gradients])


def test_a_product_with_a_wider_result():
    x, y = leaves((2, 3), (3, 4))
    assert_close(OF_ACCELERATORS["aten.mm.dtype"](self=x, mat2=y, out_dtype=torch.float64), x @ y)


def runs_on_a_cpu(name):
    keys = (
        "CPU",
        "MkldnnCPU",
        "CompositeExplicitAutograd",
        "CompositeExplicitAutogradNonFunctional",
        "CompositeImplicitAutograd",
    )
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


def test_each_op_with_only_a_kernel_for_cuda_has_a_portable_form_or_is_in_the_docs():
    """So that covers whatever any model dispatches."""
    names = [each for each in torch._C._dispatch_get_all_op_names() if each.startswith("aten::")]
    only_cuda = [
        each
        for each in names
        if torch._C._dispatch_has_kernel_for_dispatch_key(each, "CUDA") and not runs_on_a_cpu(each)
    ]
    packets = {each[6:].partition(".")[0] for each in only_cuda}
    lacking = {each for each in packets if not {f"aten.{each}.default", f"aten.{each}.dtype"} & IN_F64.keys()}
    listed = [
        each.replace("*", ".*")
        for each in re.findall(r"`([\w*]+)`", DOCS.read_text().partition("## Ops without a portable form")[2])
    ]
    assert len(packets) > 40 and sorted(each for each in lacking if not re.fullmatch("|".join(listed), each)) == []
