"""Scripts that only predict or generate, and what scripts that train predict on the way."""

import pytest

from checking import CLASSIFIER, assert_cause, assert_passes, confirmed, edit, report_of, run, summary

DECODER = """\
import torch
import torch.nn.functional as F
from torch import nn
class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Embedding(50, 16), nn.Embedding(64, 16)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 50)
    def forward(self, tokens, positions, cache=None):
        x = self.embed(tokens) + 0.01 * self.place(positions)
        q, k, v = self.qkv(x).chunk(3, -1)
        if cache is not None:
            cache.append((k, v))
            k, v = (torch.cat(each) for each in zip(*cache))
        mixed = F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=len(q) > 1)[0]
        return self.head(x + mixed)
torch.manual_seed(0)
model = Decoder().eval()
tokens, cache = torch.tensor([3, 1, 4]), []
with torch.no_grad():
    for step in range(12):
        logits = model(tokens, torch.arange(len(tokens)))
        tokens = torch.cat([tokens, logits[-1].argmax()[None]])
print(tokens.tolist())
"""
CACHED = edit(
    DECODER,
    "        logits = model(tokens, torch.arange(len(tokens)))",
    """\
        new = tokens[-1:] if step else tokens
        positions = torch.arange(len(tokens) - len(new), len(tokens))  # cause
        logits = model(new, positions, cache)""",
)

ENCODER = """\
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(30, 8), nn.Linear(8, 8), nn.Dropout(0.2), nn.Tanh())
model.eval()
texts = [torch.randint(1, 30, (length,)) for length in (5, 3, 4, 2, 5, 1, 3, 4)]
"""
SINGLES = (
    ENCODER
    + """\
with torch.no_grad():
    for text in texts:
        print(model(text).mean(0))
"""
)
PADDED = (
    ENCODER
    + """\
batch = nn.utils.rnn.pad_sequence(texts, batch_first=True)
mask = (batch > 0)[..., None]
with torch.no_grad():
    pooled = (model(batch) * mask).sum(1) / mask.sum(1)  # cause
torch.save({"pooled": pooled}, "pooled.pt")
"""
)

PREDICTOR = """\
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 10)).eval()
data = torch.randn(20, 16, 32)
with torch.no_grad():
    for step, x in enumerate(data, 1):
        scores = model(x)
        print(scores.argmax(1).tolist())
"""


def says(report, words):
    return any(words in note for note in report["notes"])


def test_a_cache_gives_the_same_outputs_to_the_scripts_end(check):
    report = check(DECODER, CACHED)
    assert_passes(report)
    assert (report["judged_steps"], report["watched_steps"], report["cut_short"]) == (5, 7, False)
    assert report["compared"]["output"] > 0


@pytest.mark.parametrize(("fault", "step"), [("+ (step > 0)", 2), ("* (step < 8)", 9)])
@pytest.mark.parametrize("reruns", ["0", "20"])
def test_wrong_positions_are_confirmed_though_they_change_no_token(check, tmp_path, fault, step, reruns):
    wrong = edit(CACHED, "len(tokens))  # cause", f"len(tokens)) {fault}  # cause")
    report = check(DECODER, wrong, flags=["--reruns", reruns])
    assert assert_cause(tmp_path, report, step, "constant")["subject"] == "position or index"
    assert says(report, f"of the right's at step {step}")


def test_a_padded_batch_is_paired_with_single_examples(check, tmp_path):
    assert_passes(check(SINGLES, PADDED))
    report = check(SINGLES, edit(PADDED, "(model(batch) * mask)", "model(batch)"), flags=["--reruns", "0"])
    assert report["first"]["step"] == 2 and says(report, "row 1 of the right's"), summary(report)


def test_examples_that_come_back_in_another_order_are_a_divergence(check):
    assert check(PADDED, edit(PADDED, "torch.save", "pooled = pooled.flip(0)\ntorch.save"))["verdict"] == "diverged"


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_a_forgotten_eval_is_named(check, mode):
    report = check(SINGLES, edit(SINGLES, "model.eval()\n", "", "no_grad", mode))
    assert [(each["kind"], each["left_source"]) for each in confirmed(report)] == [("phase", "left.py:5")]


@pytest.mark.parametrize(
    "changes",
    [
        ("scores.argmax", "scores.softmax(1).argmax"),
        ("scores = model(x)", "scores = torch.cat([model(half) for half in x.chunk(2)])"),
        (".eval()", ".eval().bfloat16()", "model(x)", "model(x.bfloat16())"),
        ("with torch.no_grad():", "with torch.inference_mode(), torch.autocast('cpu'):"),
        ("with torch.no_grad():", "if True:"),
        ("data =", "model = torch.export.export(model, (torch.zeros(16, 32),)).module()\ndata ="),
        ("data =", "model = torch.compile(model)\ndata ="),
    ],
    ids=["softmax", "halves", "bf16", "autocast", "gradients", "exported", "compiled"],
)
def test_other_forms_of_one_model_pass(check, changes):
    assert_passes(check(PREDICTOR, edit(PREDICTOR, *changes)))


def test_the_scores_count_where_every_class_is_the_same(check, tmp_path):
    wrong = edit(PREDICTOR, "nn.LayerNorm(64)", "nn.LayerNorm(64, eps=2e-5)", ".eval()", ".eval()  # cause")
    assert_cause(tmp_path, check(PREDICTOR, wrong, flags=["--reruns", "0"]), 1, "attribute")


def test_a_script_that_leaves_out_the_last_batch_has_diverged(check):
    assert check(PREDICTOR, edit(PREDICTOR, "enumerate(data,", "enumerate(data[:-1],"))["first"]["step"] == 20


def test_steps_alone_watches_nothing_and_says_that_more_was_to_come(check):
    report = check(PREDICTOR, edit(PREDICTOR, "model(x)", "model(x) + (step > 9)"), flags=["--steps", "3"])
    assert (report["verdict"], report["judged_steps"], report["cut_short"]) == ("identical", 3, True)


def test_an_overflow_in_half_precision_is_a_cause(check, tmp_path):
    left = edit(
        PREDICTOR,
        "scores = model(x)",
        "scores = model(x) * 300\n        scores = scores / scores.square().mean()  # cause",
    )
    right = edit(left, ".eval()", ".eval().half()", "model(x)", "model(x.half())")
    assert_cause(tmp_path, check(left, right, flags=["--reruns", "0"]), 1, "precision")


def test_quantized_weights_are_told_by_how_much_and_where(check):
    rounding = """\
for layer, step in ((model[0], 1e-4), (model[3], 2e-2)):
    layer.weight.data = (layer.weight.data / step).round() * step
data ="""
    report = check(PREDICTOR, edit(PREDICTOR, "data =", rounding))
    assert report["verdict"] == "diverged" and says(report, "% of its size. The difference grows most in 3 (")


def test_the_log_probabilities_of_generation_are_held_against_one_pass(check):
    start = DECODER[: DECODER.index("with torch.no_grad")] + "tokens = torch.randint(50, (9,))\n"
    stepwise = """\
with torch.no_grad():
    for step in range(8):
        logits = model(tokens[step : step + 1], torch.tensor([step]), cache)
        print(logits[0].log_softmax(0)[tokens[step + 1]].item())
"""
    whole = """\
logits = model(tokens, torch.arange(9))[:-1] / 1.0
print(logits.log_softmax(1).gather(1, tokens[1:, None])[:, 0].tolist())
"""
    assert_passes(check(start + stepwise, start + whole))
    report = check(start + stepwise, start + edit(whole, "1.0", "0.9"))
    assert report["first"]["step"] == 1, summary(report)


def test_without_models_each_output_is_a_step(check, tmp_path):
    script = "import torch\nx = torch.arange(6.0)\nprint(x.sum().item())\nprint(x.var().item())  # cause\n"
    assert_cause(tmp_path, check(script, edit(script, "var()", "var(correction=0)")), 2, "attribute")


def test_a_side_that_never_trains_is_refused_beside_one_that_does(tmp_path, warm_torch):
    (tmp_path / "a.py").write_text(CLASSIFIER + "print(model(x).tolist())\n")
    (tmp_path / "b.py").write_text(edit(CLASSIFIER, "optimizer.step()", "print(loss.item())"))
    done = run(tmp_path, "a.py", "b.py", "--python", warm_torch)
    assert done.returncode == 2 and "b.py took no step" in done.stderr


def test_validation_must_agree_in_a_script_that_trains(check):
    left = edit(CLASSIFIER, "nn.ReLU()", "nn.ReLU(), nn.Dropout(0.5)") + (
        "model.eval()\nwith torch.no_grad():\n    print(model(x).argmax(1))\n"
    )
    report = check(left, edit(left, "model.eval()\n", ""))
    assert report["first"]["name"].startswith("output/") and [each["kind"] for each in confirmed(report)] == ["phase"]


KERAS = """\
import keras
import numpy as np
from keras import layers
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((6,)), layers.Dense(8, "gelu"), layers.Dropout(0.3), layers.Dense(3)])
x = np.random.default_rng(0).normal(size=(28, 6)).astype("float32")
print(model.predict(x, batch_size=4, verbose=0).argmax(1))
"""


@pytest.mark.parametrize("training", [False, True])
def test_keras_predict_is_held_against_a_call(tmp_path, warm_keras, training):
    (tmp_path / "a.py").write_text(KERAS)
    called = f"model(x, training={training}).numpy()"
    (tmp_path / "b.py").write_text(edit(KERAS, "model.predict(x, batch_size=4, verbose=0)", called))
    report = report_of(tmp_path, "a.py", "b.py", "--python", warm_keras)
    assert [each["source"] for each in confirmed(report)] == ["b.py:7"] * training, summary(report)
    assert (report["verdict"] == "diverged") == training


@pytest.mark.parametrize(
    "pick",
    ["scores[:, -1].log_softmax(-1).max(-1)[1]", "scores[:, -1].softmax(-1)[1].argmax()", "scores.sigmoid().argmax(2)"],
)
def test_scores_are_the_same_outputs_however_they_lie_in_memory(check, pick):
    whole = (
        PREDICTOR.partition("with torch")[0] + f"with torch.no_grad():\n    scores = model(data)\n    print({pick})\n"
    )
    assert_passes(check(whole, edit(whole, "model(data)", "model(data.transpose(0, 1)).transpose(0, 1)")))
    if ":, -1" in pick:
        assert_passes(check(whole, edit(whole, "model(data)", "model(data[:, -1:])")))
