"""Holds exported models against ONNX Runtime, and weights that pass through Lockstep against PyTorch.

With LOCKSTEP_PUBLISHED set to the folders of GPT-2, Llama or BERT models, separated by colons, those are tried too.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

BUILD = Path(__file__).parents[2] / "build"
DATA = Path(__file__).parent / "data"


def run(program, *arguments):
    done = subprocess.run([BUILD / program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_close(found, expected, name=""):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape, name
    inexact = np.isfinite(expected) & (expected.dtype.kind == "f")
    np.testing.assert_array_equal(found[~inexact], expected[~inexact], name)
    found, expected = found[inexact].astype(np.float64), expected[inexact].astype(np.float64)
    error, largest = np.abs(found - expected).max(initial=0), np.abs(expected).max(initial=0)
    assert error <= 1e-4 * largest, name
    return error / largest if error else 0


def published(*kinds):
    folders = [Path(each) for each in os.environ.get("LOCKSTEP_PUBLISHED", "").split(":") if each]
    return [each for each in folders if json.loads((each / "config.json").read_text())["model_type"] in kinds]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    run("tests/exchange-models", "onnx", folder)
    return folder


def check_export(path, sizes):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert session.get_inputs()[0].shape[0] == "batch"
    cases = list(path.parent.glob(f"{path.stem}-[0-9]*.safetensors"))
    assert len(cases) == sizes
    worst = 0
    for case in cases:
        ours = load_arrays(case)
        theirs = session.run(None, {"input": ours.pop("input")})
        assert len(theirs) == len(ours)
        for output, value in zip(session.get_outputs(), theirs, strict=True):
            assert value.dtype == ours[output.name].dtype
            worst = max(worst, assert_close(value, ours[output.name], f"{case.name}: {output.name}"))
    print(path.name, "is off by", worst, "of the largest value")


@pytest.mark.parametrize("name", ["functions", "movements", "odd-values", "images", "ganomaly", "resnet"])
def test_onnx_runtime_gives_our_values_at_three_batch_sizes(exports, name):
    check_export(exports / f"{name}.onnx", 3)


@pytest.mark.parametrize(
    "name", ["recurrent", "loops", "any-image", "gpt2", "llama", "gpt2-generation", "llama-generation"]
)
def test_onnx_runtime_gives_our_values_at_three_lengths_too(exports, name):
    check_export(exports / f"{name}.onnx", 9)


@pytest.mark.parametrize("name", ["empty-scans", "short-ranges", "ranges", "frames", "chunks"])
def test_onnx_runtime_gives_our_values_where_an_axis_is_cut_or_split(exports, name):
    check_export(exports / f"{name}.onnx", 9)


def test_loops_and_branches_are_onnx_own(exports):
    def kinds(name):
        return [node.op_type for node in onnx.load(exports / f"{name}.onnx").graph.node]

    assert kinds("recurrent").count("Loop") == 4
    assert {"Loop", "If"} <= set(kinds("loops"))


def check_encoder(folder, scratch):
    from transformers import BertModel

    run("tests/exchange-models", "encoder", folder, scratch)
    check_export(scratch / "encoder.onnx", 9)
    ours = load_file(scratch / "encoder-3-7.safetensors")
    mask = ours["input"] >= 3
    mask[:, 0] = True
    states = BertModel.from_pretrained(folder)(ours["input"], attention_mask=mask).last_hidden_state.detach()
    assert_close(ours["output"], functional.normalize((states * mask[..., None]).sum(1)))


def test_a_sentence_encoder_loads_and_exports(tmp_path):
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
    BertModel(BertConfig(vocab_size=20, initializer_range=0.5, **sizes)).save_pretrained(tmp_path)
    check_encoder(tmp_path, tmp_path)


@pytest.mark.parametrize("folder", published("bert"))
def test_published_encoders_do_too(folder, tmp_path):
    check_encoder(folder, tmp_path)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = spectral_norm(nn.Conv2d(3, 4, (3, 2)))
        self.norm = nn.BatchNorm2d(4)
        self.up = nn.ConvTranspose2d(4, 2, 2)
        self.flat = spectral_norm(nn.Linear(8, 12))
        self.lstm = nn.LSTM(3, 4, num_layers=2, batch_first=True)
        self.gru = nn.GRU(4, 4, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.last = nn.RMSNorm(4, eps=1e-6)

    def forward(self, x):
        pooled = functional.avg_pool2d(functional.interpolate(x, (8, 7), mode="bicubic"), 3, 2, 1, ceil_mode=True)
        images = functional.max_pool2d(self.up(self.norm(self.conv(pooled))), 3, 2, ceil_mode=True)
        sequence = self.gru(self.lstm(self.flat(images.flatten(1)).view(-1, 4, 3))[0])[0]
        return self.last(functional.gelu(self.attention(sequence, sequence, sequence)[0], approximate="tanh"))


def test_weights_come_back_with_their_bits_and_train_alike(tmp_path):
    torch.manual_seed(0)
    net, x = Mixed(), torch.randn(3, 3, 5, 6)
    for parameter in net.parameters():
        parameter.data.normal_(0, 0.7)
    net(x)
    net.eval()
    save_file(net.state_dict(), tmp_path / "in.safetensors")
    save_file({"x": x.permute(0, 2, 3, 1).contiguous()}, tmp_path / "input.safetensors")
    run("tests/exchange-models", "weights", tmp_path)

    returned = Mixed()
    returned.load_state_dict(load_file(tmp_path / "out.safetensors"))
    for key, value in net.state_dict().items():
        if not key.endswith("num_batches_tracked"):
            assert value.numpy().tobytes() == returned.state_dict()[key].numpy().tobytes(), key
    results = load_file(tmp_path / "results.safetensors")
    assert_close(results["before"], net(x).detach())
    net(x).sin().sum().backward()
    torch.optim.SGD(net.lstm.parameters(), 1).step()
    assert_close(results["after"], net(x).detach())


def check_decoder(folder, expected, scratch):
    save_file({key: expected[key] for key in ["tokens", "labels", "rate"]}, scratch / "batches.safetensors")
    run("tests/exchange-models", "decoder", folder, scratch)
    ours = load_file(scratch / "results.safetensors")
    for key in ["logits", "generated", "losses"]:
        assert ours[f"eager/{key}"].numpy().tobytes() == ours[f"graph/{key}"].numpy().tobytes(), key
        print(folder.name, key, "differ by", (ours[f"graph/{key}"] - expected[key]).abs().max().item())
    assert_close(ours["graph/logits"], expected["logits"])
    assert torch.equal(ours["graph/generated"], expected["generated"])
    drawn = expected["generated"][0].tolist()
    for mode in ["eager", "graph"]:
        assert ours[f"{mode}/ended"].tolist() == [drawn[: drawn.index(drawn[1]) + 1]]
    assert (ours["graph/losses"] - expected["losses"]).abs().max() <= 1e-4


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_decoders_load_generate_and_train_as_in_transformers(name, tmp_path):
    check_decoder(DATA / name, load_file(DATA / f"{name}-expected.safetensors"), tmp_path)


@pytest.mark.parametrize("folder", published("gpt2", "llama"))
def test_published_decoders_do_too(folder, tmp_path):
    from make_decoders import expected_of

    check_decoder(folder, expected_of(folder, 5e-5), tmp_path)


def test_the_sample_resumes_with_the_same_bits_and_exports(tmp_path):
    np.save(tmp_path / "tokens.npy", np.arange(300, dtype=np.uint16) * 7 % 19)
    common = ["--model", DATA / "llama", "--data", tmp_path / "tokens.npy", "--length", 6, "--accumulate", 2]
    common += ["--rate", 0.01, "--prompt", 3, "--generate", 5]
    unbroken = run("language-model", *common, "--output", tmp_path / "unbroken", "--steps", 6)
    run("language-model", *common, "--output", tmp_path / "resumed", "--steps", 2, "--mode", "eager")
    resumed = run("language-model", *common, "--output", tmp_path / "resumed", "--steps", 6, "--recompute")
    assert resumed.startswith("resuming after step 2")
    assert resumed.splitlines()[-2] == unbroken.splitlines()[-2]
    assert resumed.splitlines()[-2].startswith("generated: 0 7 14 ")
    weights = [(tmp_path / name / "model.safetensors").read_bytes() for name in ["unbroken", "resumed"]]
    assert weights[0] == weights[1]
    session = onnxruntime.InferenceSession(tmp_path / "resumed" / "model.onnx")
    assert session.run(["logits"], {"tokens": np.zeros((3, 4), np.int64)})[0].shape == (3, 4, 19)


def test_the_language_model_sample_takes_bare_names_and_says_that_it_saves_f32(tmp_path):
    shards = [load_file(each) for each in (DATA / "gpt2").glob("*.safetensors")]
    weights = {name: each for shard in shards for name, each in shard.items()}
    save_file(
        {name.removeprefix("transformer."): each for name, each in weights.items()}, tmp_path / "model.safetensors"
    )
    config = json.loads((DATA / "gpt2" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "dtype": "bfloat16"}))
    np.save(tmp_path / "tokens.npy", np.arange(300, dtype=np.uint16) * 7 % 19)
    flags = ["--data", tmp_path / "tokens.npy", "--length", 6, "--steps", 1, "--prompt", 3, "--generate", 0]
    run("language-model", "--model", tmp_path, "--output", tmp_path / "tuned", *flags)
    assert json.loads((tmp_path / "tuned" / "config.json").read_text()) == config
    assert load_file(tmp_path / "tuned" / "model.safetensors").keys() >= weights.keys()
