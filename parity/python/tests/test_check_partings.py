"""Faults between scripts that predict in other ways: batched, cached, folded or written anew."""

import pytest

from checking import assert_passes, confirmed, edit, summary

DECODER = """\
import torch
import torch.nn.functional as F
from torch import nn
def rotate(x, positions):
    angle = positions[:, None] * 0.1 ** torch.arange(4)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)
class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv = nn.Embedding(50, 16), nn.Linear(16, 48)
        self.mix, self.head = nn.Linear(16, 16), nn.Linear(16, 50)
    def forward(self, tokens, cache=None):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).view(1, len(x), 3, 2, 8).permute(2, 0, 3, 1, 4)
        start = cache["k"].size(2) if cache else 0
        q, k = (rotate(each, torch.arange(start, start + len(x))) for each in (q, k))
        if cache is None:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            if cache:
                k = torch.cat([cache["k"], k], 2)
                v = torch.cat([cache["v"], v], 2)
            cache.update(k=k, v=v)
            scores = q @ k.transpose(-1, -2) / 8**0.5
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(start)
            scores = scores.masked_fill(~mask, -1e9)
            y = scores.softmax(-1) @ v
        return self.head(x + self.mix(y.transpose(1, 2).reshape(len(x), 16)))
torch.manual_seed(0)
model = Decoder().eval()
tokens, cache = torch.tensor([3, 1, 4, 9, 5]), {}
with torch.no_grad():
    for step in range(4):
        logits = model(tokens)
        tokens = torch.cat([tokens, logits[-1].argmax()[None]])
print(tokens.tolist())
"""
CACHED = edit(DECODER, "model(tokens)", "model(tokens[-1:] if step else tokens, cache)")

TEXTS = """\
import torch
from torch import nn
torch.manual_seed(0)
embed, place, head = nn.Embedding(30, 8), nn.Embedding(9, 8), nn.Linear(8, 3)
attend = nn.MultiheadAttention(8, 2, batch_first=True).eval()
texts = [torch.randint(1, 30, (length,)) for length in (5, 3, 4, 2)]
def encode(tokens, positions, padding=None):
    x = embed(tokens) + place(positions)
    return x + attend(x, x, x, key_padding_mask=padding)[0]
"""
SINGLES = (
    TEXTS
    + """\
with torch.no_grad():
    rows = [encode(text[None], torch.arange(len(text))[None]).mean(1) for text in texts]
    print(head(torch.cat(rows)).softmax(1).tolist())
"""
)
PADDED = (
    TEXTS
    + """\
batch = nn.utils.rnn.pad_sequence(texts, batch_first=True)
mask = batch > 0
positions = torch.arange(5).expand(4, 5)
with torch.no_grad():
    hidden = encode(batch, positions, ~mask)
    hidden = hidden * mask[..., None]
    pooled = hidden.sum(1) / mask.sum(1, keepdim=True)
    print(head(pooled).softmax(1).tolist())
"""
)

IMAGES = """\
import torch
from torch import nn
torch.manual_seed(0)
conv, norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8).eval()
for tensor in norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data:
    tensor.uniform_(0.5, 2)
model = nn.Sequential(conv, norm, nn.ReLU(), nn.Flatten(), nn.Linear(128, 5))
images = torch.rand(3, 6, 6, 3)
with torch.no_grad():
    print(model(images.permute(0, 3, 1, 2) - 0.5).tolist())
"""
FOLDED = edit(
    IMAGES,
    "    print(",
    """\
    deviation = (norm.running_var + norm.eps).sqrt()
    scale = norm.weight / deviation
    conv.weight.mul_(scale[:, None, None, None])
    conv.bias.copy_((conv.bias - norm.running_mean) * scale + norm.bias)
    model[1] = nn.Identity()
    print(""",
)
ONE_BY_ONE = edit(
    IMAGES,
    "    print(model(images.permute(0, 3, 1, 2) - 0.5).tolist())",
    """\
    for image in images:
        x = image.permute(2, 0, 1)
        x = x - 0.5
        print(model(x[None]).tolist())""",
)

LAYER = """\
import torch
import torch.nn.functional as F
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(16, 4, 32, batch_first=True).eval()
x = torch.randn(3, 5, 16)
with torch.no_grad():
    print(layer(x).tolist())
"""
BY_HAND = edit(
    LAYER,
    "with torch.no_grad():\n    print(layer(x).tolist())",
    """\
def norm(x):
    variance = x.var(-1, keepdim=True, correction=0)
    return (x - x.mean(-1, keepdim=True)) / (variance + 1e-5).sqrt()
class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = layer
    def forward(self, x):
        packed = F.linear(x, layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias)
        q, k, v = packed.view(3, 5, 3, 4, 4).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT / 2
        y = scores.softmax(-1) @ v
        y = y.transpose(1, 2).reshape(3, 5, 16)
        x = norm(x + layer.self_attn.out_proj(y))
        hidden = layer.linear1(x).relu()
        return norm(x + layer.linear2(hidden))
with torch.no_grad():
    print(Own()(x).tolist())""",
)

PAIRS = {
    "cache": (DECODER, CACHED),
    "padding": (SINGLES, PADDED),
    "folding": (IMAGES, FOLDED),
    "images": (IMAGES, ONE_BY_ONE),
    "layer": (LAYER, BY_HAND),
}


def line_with(script, text):
    return f"right.py:{script[: script.index(text)].count(chr(10)) + 1}"


@pytest.mark.parametrize("pair", PAIRS)
def test_the_pairs_agree_without_a_fault(check, pair):
    assert_passes(check(*PAIRS[pair]))


@pytest.mark.parametrize(
    ("pair", "right", "wrong"),
    [
        ("cache", "/ 8**0.5", "/ 16**0.5"),
        ("cache", ".tril(start)", ".tril()"),
        ("cache", '[cache["v"], v]', '[v, cache["v"]]'),
        ("cache", "cache.update(k=k, v=v)", "cache.update(k=k, v=v); k = rotate(k, torch.arange(k.size(2)))"),
        ("padding", "hidden.sum(1) / mask.sum(1, keepdim=True)", "hidden.mean(1)"),
        ("padding", "torch.arange(5).expand", "torch.arange(1, 6).expand"),
        ("padding", "head(pooled).softmax(1)", "head(pooled).softmax(0)"),
        ("folding", "(norm.running_var + norm.eps).sqrt()", "(norm.running_var + norm.eps) + 0"),
        ("folding", "(conv.bias - norm.running_mean) * scale", "-norm.running_mean * scale"),
        ("images", "image.permute(2, 0, 1)", "image.reshape(3, 6, 6)"),
        ("images", "image.permute(2, 0, 1)", "image.permute(2, 1, 0)"),
        ("layer", "q @ k.mT / 2", "q @ k.mT  # unscaled"),
        ("layer", "y.transpose(1, 2).reshape", "y.reshape"),
        ("layer", "norm(x + layer.linear2(hidden))", "norm(layer.linear2(hidden))"),
    ],
)
def test_a_slip_is_confirmed_at_its_line(check, pair, right, wrong):
    left, script = PAIRS[pair][0], edit(PAIRS[pair][1], right, wrong)
    report = check(left, script, flags=["--reruns", "0"])
    assert [each["source"] for each in confirmed(report)] == [line_with(script, wrong)], summary(report)


def test_a_norm_that_one_side_has_inside_a_fused_layer_is_no_cause(check):
    start = edit(LAYER, "batch_first", "norm_first=True, batch_first").partition("with torch")[0]
    start += "model = torch.nn.Sequential(layer, torch.nn.Linear(16, 7))\n"
    left = start + "with torch.no_grad():\n    for each in x:\n        print((model(each[None]) / 0.7).softmax(2))\n"
    right = start + "scores = model(x)\nprint((scores / 0.9).softmax(2))\n"
    (cause,) = confirmed(check(left, right, flags=["--reruns", "0"]))
    assert cause["source"] == line_with(right, "0.9") and "with 0.7 as" in cause["advice"]


def test_an_edit_that_only_switches_the_faulty_code_on_leaves_the_cause_in_that_code(check):
    left, right = (edit(each, ".tril(start)", ".tril()") for each in PAIRS["cache"])
    (cause,) = confirmed(check(left, right))
    assert (cause["evidence"], cause["source"]) == ("rerun", line_with(right, ".tril()"))
    assert [each["right_source"] for each in cause["edits"]] == [line_with(right, "logits = ")]


def test_a_call_that_has_moved_to_a_line_of_its_own_is_one_cause(check):
    left = edit(IMAGES, "    print(model(images.", "    x = images.flip(2) + images\n    print(model(x.")
    right = edit(left, "    x = images.flip(2) + images", "    mirrored = images.flip(1)\n    x = mirrored + images")
    (cause,) = confirmed(check(left, right))
    assert "".join(each["right"] for each in cause["edits"]).count("mirrored") == 2
