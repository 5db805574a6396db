"""The fused recurrences of oneDNN and cuDNN, and CUDA's fused cells."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import linear

from ...trace import Json
from .gradients import gradients_of, scratch

# cuDNN's numbers for its cells.
_RELU, _TANH, _LSTM, _GRU = range(4)


def _lstm_cell(gates: Any, cell: Any) -> tuple[Any, Any]:
    admit, forget, new, show = gates.chunk(4, -1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_cell(of_input: Any, of_hidden: Any, hidden: Any) -> Any:
    (reset, keep, new), (own_reset, own_keep, own_new) = of_input.chunk(3, -1), of_hidden.chunk(3, -1)
    new = (new + (reset + own_reset).sigmoid() * own_new).tanh()
    return new + (keep + own_keep).sigmoid() * (hidden - new)


def _scan(mode: int, steps: list[Any], weights: list[Any], hidden: Any, cell: Any, reverse: bool) -> tuple[Any, ...]:
    """`weights` are two matrices, two biases if any, and a projection if any. A step may have only the first rows."""
    biases = weights[2:4] if len(weights) > 3 else [None, None]
    outputs = []
    for x in steps[::-1] if reverse else steps:
        rows = len(x)
        of_input, of_hidden = linear(x, weights[0], biases[0]), linear(hidden[:rows], weights[1], biases[1])
        if mode == _LSTM:
            output, kept = _lstm_cell(of_input + of_hidden, cell[:rows])
            output = linear(output, weights[-1]) if len(weights) % 2 else output
            cell = torch.cat([kept, cell[rows:]])
        elif mode == _GRU:
            output = _gru_cell(of_input, of_hidden, hidden[:rows])
        else:
            output = (torch.relu if mode == _RELU else torch.tanh)(of_input + of_hidden)
        hidden = torch.cat([output, hidden[rows:]])
        outputs.append(output)
    return outputs[::-1] if reverse else outputs, hidden, cell


def _onednn_layer(reverse: bool, x: Any, hidden: Any, cell: Any, *weights: Any) -> tuple[Any, ...]:
    shape = hidden.shape
    first = [each.reshape(shape[-2:]) for each in (hidden, cell)]
    outputs, hidden, cell = _scan(_LSTM, list(x), list(weights), first[0], first[1], reverse)
    return torch.stack(outputs), hidden.view(shape), cell.view(shape)


def _onednn(**named: Any) -> tuple[Any, ...]:
    weights = [named[f"weight{index}"] for index in range(4 if named["has_biases"] else 2)]
    return *_onednn_layer(named["reverse"], named["input"], named["hx_"], named["cx_"], *weights), *scratch()


def _onednn_backward(**named: Any) -> tuple[Any, ...]:
    if not named["has_biases"]:
        # The operator is given placeholders, and still returns the gradient that biases would have.
        named["weight3"] = named["weight4"] = named["input"].new_zeros(named["weight1"].shape[0])
    x, hidden, cell, *weights = gradients_of(
        functools.partial(_onednn_layer, named["reverse"]),
        [named[name] for name in ("input", "hx_", "cx_tmp", "weight1", "weight2", "weight3", "weight4")],
        [named[name] for name in ("grad_output", "grad_hy", "grad_cy")],
    )
    return x, *weights, hidden, cell


def onednn_with_workspace(**named: Any) -> Any:
    """The backward operator needs the workspace, which is made only while gradients are on."""
    with torch.enable_grad():
        return torch.ops.aten.mkldnn_rnn_layer.default(**named)


def _cudnn_layers(named: Json, x: Any, hidden: Any, cell: Any, *weights: Any) -> tuple[Any, ...]:
    if named["train"] and named["dropout"] > 0 and named["num_layers"] > 1:
        raise ValueError("cuDNN does not show its masks")
    sizes, axis = named["batch_sizes"], int(named["batch_first"])
    steps = list(x.split(sizes) if sizes else x.unbind(axis))
    stride, numbers, last = named["weight_stride0"], itertools.count(), []
    for _ in range(named["num_layers"]):
        directions = []
        for reverse in (False, True)[: 1 + named["bidirectional"]]:
            at = next(numbers)
            own = list(weights[at * stride : (at + 1) * stride])
            outputs, *state = _scan(named["mode"], steps, own, hidden[at], None if cell is None else cell[at], reverse)
            directions.append(outputs)
            last.append(state)
        steps = [torch.cat(each, -1) for each in zip(*directions, strict=True)]
    hiddens, cells = zip(*last, strict=True)
    output = torch.cat(steps) if sizes else torch.stack(steps, axis)
    return output, torch.stack(hiddens), x.new_zeros(0) if cell is None else torch.stack(cells)


def _cudnn_operands(named: Json) -> list[Any]:
    return [named["input"], named["hx"], named["cx"], *named["weight"]]


def _cudnn(**named: Any) -> tuple[Any, ...]:
    return *_cudnn_layers(named, *_cudnn_operands(named)), *scratch(2)


def _cudnn_backward(**named: Any) -> tuple[Any, ...]:
    seeds = [named["grad_output"], named["grad_hy"], None if named["cx"] is None else named["grad_cy"]]
    x, hidden, cell, *weights = gradients_of(functools.partial(_cudnn_layers, named), _cudnn_operands(named), seeds)
    return x, hidden, cell, weights if named["output_mask"][3] else []


def _gates(named: Json) -> list[Any]:
    return [
        named[f"{part}_gates"] + (0 if named[f"{part}_bias"] is None else named[f"{part}_bias"])
        for part in ("input", "hidden")
    ]


def _fused_lstm_cell(**named: Any) -> tuple[Any, ...]:
    """The workspace holds the gates after their activations."""
    gates = torch.add(*_gates(named))
    admit, forget, new, show = gates.chunk(4, -1)
    return *_lstm_cell(gates, named["cx"]), torch.cat(
        [admit.sigmoid(), forget.sigmoid(), new.tanh(), show.sigmoid()], -1
    )


def _fused_lstm_cell_backward(**named: Any) -> tuple[Any, ...]:
    admit, forget, new, show = named["workspace"].chunk(4, -1)
    of_hidden, of_cell = (0 if named[name] is None else named[name] for name in ("grad_hy", "grad_cy"))
    squashed = named["cy"].tanh()
    of_cell = of_cell + of_hidden * show * (1 - squashed.square())
    gates = [
        of_cell * new * admit * (1 - admit),
        of_cell * named["cx"] * forget * (1 - forget),
        of_cell * admit * (1 - new.square()),
        of_hidden * squashed * show * (1 - show),
    ]
    joined = torch.cat(gates, -1)
    return joined, of_cell * forget, joined.sum(0) if named["has_bias"] else None


def _fused_gru_cell(**named: Any) -> tuple[Any, Any]:
    """The workspace holds the three gates after their activations, the state, and the state's part in the last gate."""
    of_input, of_hidden = _gates(named)
    reset, keep, _ = (of_input + of_hidden).sigmoid().chunk(3, -1)
    own_new = of_hidden.chunk(3, -1)[2]
    new = (of_input.chunk(3, -1)[2] + reset * own_new).tanh()
    return _gru_cell(of_input, of_hidden, named["hx"]), torch.cat([reset, keep, new, named["hx"], own_new], -1)


def _fused_gru_cell_backward(**named: Any) -> tuple[Any, ...]:
    gradient, (reset, keep, new, hidden, own_new) = named["grad_hy"], named["workspace"].chunk(5, -1)
    of_new = gradient * (1 - keep) * (1 - new.square())
    shared = [of_new * own_new * reset * (1 - reset), gradient * (hidden - new) * keep * (1 - keep)]
    gates = [torch.cat([*shared, last], -1) for last in (of_new, of_new * reset)]
    return *gates, gradient * keep, *(each.sum(0) if named["has_bias"] else None for each in gates)


ON_CPU: dict[str, Callable[..., Any]] = {
    "aten.mkldnn_rnn_layer.default": _onednn,
    "aten.mkldnn_rnn_layer_backward.default": _onednn_backward,
}
STAND_INS: dict[str, Callable[..., Any]] = {
    "aten._cudnn_rnn.default": _cudnn,
    "aten._cudnn_rnn_backward.default": _cudnn_backward,
    "aten._thnn_fused_lstm_cell.default": _fused_lstm_cell,
    "aten._thnn_fused_lstm_cell_backward_impl.default": _fused_lstm_cell_backward,
    "aten._thnn_fused_gru_cell.default": _fused_gru_cell,
    "aten._thnn_fused_gru_cell_backward.default": _fused_gru_cell_backward,
}
