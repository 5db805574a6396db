import pickle

import numpy as np
import pytest
import torch
from torch import nn, optim

from lockstep_recorder import Flattened, Recorder, RecorderError, compare
from support import assert_close, assert_same_bits, diverged_groups, onset, outcome, output_order, read


def network(seed=0, dropout=0.0):
    torch.manual_seed(seed)
    stem = [nn.Conv2d(2, 3, (3, 2)), nn.BatchNorm2d(3), nn.ReLU(inplace=True)]
    return nn.Sequential(*stem, nn.Flatten(), nn.Dropout(dropout), nn.Linear(3 * 2 * 4, 5))


def train(model, optimizer, recorder=None, steps=3, loss_of=lambda y: y.square().mean()):
    for _ in range(steps):
        x = torch.randn(4, 2, 4, 5)
        x = recorder.begin(x=x) if recorder else x
        optimizer.zero_grad()
        loss = loss_of(model(x))
        loss.backward()
        optimizer.step()
        if recorder:
            recorder.end(loss=loss)


def record(folder, model, make_optimizer=optim.Adam, count=3, **options):
    optimizer = make_optimizer(model.parameters())
    with Recorder(folder, model, optimizer, **options) as recorder:
        train(model, optimizer, recorder, count)


def test_names_and_layouts_are_those_of_keras(tmp_path):
    record(tmp_path, network(), layers=True)
    start, step = read(tmp_path, 0), read(tmp_path, 1)
    parameters = ["0/kernel", "0/bias", "1/gamma", "1/beta", "5/kernel", "5/bias"]
    slots = {f"opt/{path}/{slot}" for path in parameters for slot in ("m", "v", "step")}
    assert set(start) == {"state/1/moving_mean", "state/1/moving_variance", *slots, *(f"param/{p}" for p in parameters)}
    assert not any(start[name].any() for name in slots)
    assert (step["opt/0/kernel/step"].dtype, step["opt/0/kernel/step"].tolist()) == (np.int64, 1)
    np.testing.assert_allclose(step["opt/5/kernel/m"], 0.1 * step["grad/5/kernel"], rtol=1e-6)

    # The recorded outputs follow from the recorded weights by channels-last arithmetic.
    windows = np.lib.stride_tricks.sliding_window_view(step["input/x"], (3, 2), axis=(1, 2))
    convolved = np.einsum("nyxihw,hwio->nyxo", windows, start["param/0/kernel"]) + start["param/0/bias"]
    flat = np.maximum(step["output/1"], 0).reshape(4, -1)
    expected = {
        "output/0": convolved,
        "output/4": flat,
        "output/5": flat @ start["param/5/kernel"] + start["param/5/bias"],
    }
    assert_close(expected, {name: step[name] for name in expected})
    assert step["output/1"].min() < 0, "copied before the in-place ReLU"


def test_the_guess_at_flattening_can_be_overruled(tmp_path):
    model = network()
    weight = model[5].weight.detach().numpy().copy()
    record(tmp_path, model, layouts={"5": Flattened(1)})
    np.testing.assert_array_equal(read(tmp_path, 0)["param/5/kernel"], weight.T)


@pytest.mark.parametrize(("layers", "compiled"), [(False, False), (True, False), (False, True)])
def test_recording_changes_no_bit(tmp_path, layers, compiled):
    results = []
    for recorded in (False, True):
        model = network(dropout=0.5)
        if compiled:
            model.compile(backend="aot_eager")
        optimizer = optim.AdamW(model.parameters())
        train(model, optimizer, Recorder(tmp_path, model, optimizer, layers=layers) if recorded else None, steps=10)
        tensors = {**model.state_dict(), **optimizer.state[model[0].weight], "random": torch.get_rng_state()}
        results.append({name: tensor.numpy() for name, tensor in tensors.items()})
    assert_same_bits(*results)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda parameters: optim.Adam(parameters, amsgrad=True),
        lambda parameters: optim.AdamW(parameters, fused=True),
        lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, dampening=0.5),
        lambda parameters: optim.RMSprop(parameters, momentum=0.5, centered=True),
        optim.Adagrad,
        optim.NAdam,
        optim.Adafactor,
        optim.ASGD,
        optim.Rprop,
    ],
)
@pytest.mark.parametrize("first", [1, 3])
def test_a_follower_with_other_weights_and_data_repeats_the_record(tmp_path, make_optimizer, first):
    record(tmp_path / "a", network(), make_optimizer, 4, steps=range(first, 5))
    model = network(seed=1)
    optimizer = make_optimizer(model.parameters())
    recorder = Recorder(tmp_path / "b", model, optimizer, follow=tmp_path / "a")
    for batch in recorder.batches():
        optimizer.zero_grad()
        loss = model(batch["x"]).square().mean()
        loss.backward()
        optimizer.step()
        recorder.end(loss=loss)
    for step in range(first, 5):
        assert_same_bits(read(tmp_path / "a", step), read(tmp_path / "b", step))


def test_lazy_modules_take_the_followed_state(tmp_path):
    record(tmp_path / "a", network())
    lazy = [nn.LazyConv2d(3, (3, 2)), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.Identity(), nn.LazyLinear(5)]
    record(tmp_path / "b", nn.Sequential(*lazy), follow=tmp_path / "a")
    for step in range(4):
        assert_same_bits(read(tmp_path / "a", step), read(tmp_path / "b", step))


def test_each_optimizer_of_a_gan_gives_the_gradients_that_it_received(tmp_path):
    generator, critic = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    nn.init.constant_(generator.weight, 2)
    nn.init.constant_(critic.weight, 3)
    slow, fast = optim.SGD(generator.parameters(), 0.5), optim.SGD(critic.parameters(), 0.25)
    recorder = Recorder(tmp_path, {"g": generator, "d": critic}, [slow, fast])
    z = recorder.begin(z=torch.ones(1))

    def loss():
        fast.zero_grad()
        slow.zero_grad()
        (critic(generator(z)) ** 2 / 2).backward()

    fast.step(loss)
    fast.step(closure=loss)
    loss()
    slow.step()
    recorder.end()
    # d/dd = d g^2 takes d from 3 to 0 at once.
    gradients = {name: array.item() for name, array in read(tmp_path, 1).items() if name.startswith("grad/")}
    assert gradients == {"grad/d/kernel": 12, "grad/d/kernel#2": 0, "grad/g/kernel": 0}


def test_a_parameter_outside_the_models_is_an_error_until_it_is_named(tmp_path):
    model, temperature = network(), nn.Parameter(torch.ones(7))
    optimizer = optim.SGD([*model.parameters(), temperature], 0.1)
    with pytest.raises(RecorderError, match=r"SGD has a parameter of shape \[7\] that is in none of the models"):
        Recorder(tmp_path, model, optimizer)
    train(model, optimizer, Recorder(tmp_path, {"net": model, "temperature": temperature}, optimizer))
    assert {"param/temperature", "param/net/0/kernel"} <= read(tmp_path, 1).keys()


def test_a_step_that_is_compiled_whole_is_recorded(tmp_path):
    record(tmp_path / "a", network())
    model = network(seed=1)
    optimizer = optim.Adam(model.parameters())
    recorder = Recorder(tmp_path / "b", model, optimizer, follow=tmp_path / "a")

    @torch.compile(backend="eager")
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    for batch in recorder.batches():
        recorder.end(loss=step(batch["x"]))
    assert_close(read(tmp_path / "a", 3), read(tmp_path / "b", 3))


def test_a_copy_of_a_recorded_model_is_not_recorded(tmp_path):
    model = network()
    recorder = Recorder(tmp_path, model, layers=True)
    x = recorder.begin(x=torch.randn(4, 2, 4, 5))
    model(x)
    pickle.loads(pickle.dumps(model))(x)
    recorder.end()
    assert output_order(tmp_path, 1) == list("012345")


def test_a_generators_first_layers_are_laid_out_as_the_image_that_they_make(tmp_path):
    first, transposed = nn.Linear(3, 4 * 2 * 3), nn.utils.parametrizations.spectral_norm(nn.ConvTranspose2d(4, 5, 1))
    model = nn.Sequential(first, nn.BatchNorm1d(24), nn.Unflatten(1, (4, 2, 3)), transposed)
    recorder = Recorder(tmp_path, model, layers=True)
    model(recorder.begin(z=torch.randn(6, 3)))
    recorder.end()
    step = read(tmp_path, 1)
    features = step["input/z"] @ step["param/0/kernel"] + step["param/0/bias"]
    expected = {"output/0": features, "output/2": step["output/1"].reshape(6, 2, 3, 4)}
    expected["state/1/moving_mean"] = 0.1 * features.mean(0)
    assert_close(expected, {name: step[name] for name in expected})
    assert step["param/3/kernel"].shape == (1, 1, 5, 4)


class Backwards(nn.Module):
    """Calls its layers against the order of their definition and of their names, and one of them twice."""

    def __init__(self, slope):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(5, 5), nn.LeakyReLU(slope), nn.Linear(5, 5)

    def forward(self, x):
        return self.a(self.b(self.a(self.c(x))))


def test_the_first_output_to_diverge_is_the_first_in_the_order_of_the_calls(tmp_path):
    record(tmp_path / "a", Backwards(0.1), layers=True)
    record(tmp_path / "b", Backwards(0.2), layers=True, follow=tmp_path / "a")
    assert output_order(tmp_path / "a", 1) == ["c", "a", "b", "a#2"]
    assert onset(compare(tmp_path / "a", tmp_path / "b")) == (1, "output/b")


def test_a_run_in_f64_supplies_the_noise(tmp_path):
    record(tmp_path / "a", network())
    record(tmp_path / "b", network().to(memory_format=torch.channels_last), follow=tmp_path / "a")
    record(tmp_path / "f64", network().double(), follow=tmp_path / "a")
    assert read(tmp_path / "f64", 1)["grad/0/kernel"].dtype == np.float64
    measured = compare(tmp_path / "a", tmp_path / "b", noise=tmp_path / "f64")
    bounded = compare(tmp_path / "a", tmp_path / "b")
    assert outcome(measured) == outcome(bounded) == ("rounding", 3)
    assert "f64" in measured.details["rule"]
    assert "bound" in bounded.details["rule"]


@pytest.mark.parametrize(
    ("left", "right", "step", "groups"),
    [
        (optim.Adam, lambda p: optim.Adam(p, betas=(0.5, 0.999)), 1, {"opt"}),
        (optim.Adam, lambda p: optim.Adam(p, lr=2e-3), 1, {"param"}),
        (optim.Adam, optim.AdamW, 1, {"param"}),
        (optim.SGD, lambda p: optim.SGD(p, weight_decay=0.1), 1, {"param"}),
        (lambda p: optim.SGD(p, momentum=0.9), lambda p: optim.SGD(p, momentum=0.8), 2, {"param", "opt"}),
        (optim.RMSprop, lambda p: optim.RMSprop(p, alpha=0.9), 1, {"param", "opt"}),
    ],
)
def test_an_optimizers_setting_shows_only_in_what_the_update_writes(tmp_path, left, right, step, groups):
    record(tmp_path / "a", network(), left)
    record(tmp_path / "b", network(), right, follow=tmp_path / "a")
    report = compare(tmp_path / "a", tmp_path / "b")
    assert (onset(report)[0], diverged_groups(report)) == (step, groups)


def test_a_differing_loss_is_told_from_differing_layers(tmp_path):
    record(tmp_path / "a", network(), layers=True)
    model = network()
    optimizer = optim.Adam(model.parameters())
    recorder = Recorder(tmp_path / "b", model, optimizer, layers=True, follow=tmp_path / "a")
    train(model, optimizer, recorder, loss_of=lambda y: y.square().sum())
    report = compare(tmp_path / "a", tmp_path / "b")
    assert onset(report) == (1, "loss/loss")
    assert diverged_groups(report) == {"loss", "grad"}


def test_calls_in_another_order_are_no_divergence(tmp_path):
    for folder, order, follow in (("a", "xy", None), ("b", "yx", tmp_path / "a")):
        model = network().eval()
        optimizer = optim.SGD(model.parameters())
        recorder = Recorder(tmp_path / folder, model, optimizer, layers=True, follow=follow)
        batch = recorder.begin({name: torch.randn(4, 2, 4, 5) for name in "xy"})
        loss = sum(model(batch[name]).square().mean() for name in order)
        loss.backward()
        optimizer.step()
        recorder.end(loss=loss)
    assert compare(tmp_path / "a", tmp_path / "b")


def test_a_run_under_autocast_is_held_to_bounds_for_its_dtype(tmp_path):
    record(tmp_path / "f32", network(), count=10, layers=True)
    for folder, rate in (("right", 1e-3), ("wrong", 1.1e-3)):
        model = network()
        model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
        options = {"layers": True, "dtype": "bfloat16", "follow": tmp_path / "f32"}
        record(tmp_path / folder, model, lambda parameters, rate=rate: optim.Adam(parameters, rate), 10, **options)
    report = compare(tmp_path / "f32", tmp_path / "right")
    assert outcome(report) == ("rounding", 10), report
    assert "16-bit" in report.details["rule"]
    assert diverged_groups(compare(tmp_path / "f32", tmp_path / "wrong")) == {"param"}


@pytest.mark.parametrize(("nudge", "verdict"), [(1e-9, "rounding"), (None, "diverged")])
def test_a_gradient_may_differ_by_a_relu_only_if_the_outputs_show_that_it_flipped(tmp_path, nudge, verdict):
    for folder, follow in (("a", None), ("b", tmp_path / "a")):
        relu, shift = nn.ReLU(), nn.Parameter(torch.zeros(4))
        optimizer = optim.SGD([shift])
        models = {"relu": relu, "shift": shift}
        recorder = Recorder(tmp_path / folder, models, optimizer, layers=True, follow=follow)
        x = recorder.begin(x=torch.tensor([[1.0, 1, 1, 0]]))
        loss = relu(x + shift + (nudge if follow and nudge else -1e-9)).sum()
        # Either way, the last gradient is 0 on the left and 1 on the right.
        (loss + (shift[3] if follow and not nudge else 0)).backward()
        optimizer.step()
        recorder.end(loss=loss)
    assert [read(tmp_path / side, 1)["grad/shift"][3] for side in "ab"] == [0, 1]
    assert compare(tmp_path / "a", tmp_path / "b").verdict == verdict


@pytest.mark.parametrize(("forgetful", "step"), [("b", 3), ("a", 3), ("ab", None)])
def test_optimizer_state_that_is_lost_between_steps_counts_in_the_next_step(tmp_path, forgetful, step):
    for side, follow in (("a", None), ("b", tmp_path / "a")):
        model = network()
        optimizer = optim.Adam(model.parameters())
        recorder = Recorder(tmp_path / side, model, optimizer, follow=follow)
        train(model, optimizer, recorder, 2)
        if side in forgetful:
            optimizer.state.clear()
        train(model, optimizer, recorder, 2)
    assert (compare(tmp_path / "a", tmp_path / "b").details["first"] or {}).get("step") == step


def test_a_mask_from_batches_picks_the_same_rows(tmp_path):
    recorder = Recorder(tmp_path / "a", network())
    recorder.begin(keep=torch.tensor([False, False, True]))
    recorder.end()
    batch = next(Recorder(tmp_path / "b", network(), follow=tmp_path / "a").batches())
    assert torch.tensor([10, 20, 30])[batch["keep"]].tolist() == [30]


@pytest.mark.parametrize("fused", [False, True])
def test_scaled_gradients_are_recorded_as_the_update_used_them(tmp_path, fused):
    for side, factor, follow in (("a", 3.0, None), ("b", 5.0, tmp_path / "a")):
        weight, scaler = nn.Parameter(torch.ones(2)), torch.amp.GradScaler("cpu")
        optimizer = optim.Adam([weight], fused=fused)
        recorder = Recorder(tmp_path / side, {"w": weight}, optimizer, follow=follow)
        for overflow in (1, float("inf")):
            recorder.begin()
            optimizer.zero_grad()
            scaler.scale(overflow * factor * weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            recorder.end()
        assert read(tmp_path / side, 1)["grad/w"].tolist() == [factor, factor]
        assert read(tmp_path / side, 1)["opt/w/m"] == pytest.approx([0.3, 0.3])
        assert "grad/w" not in read(tmp_path / side, 2)


def test_a_window_of_sparse_adam_is_followed_with_the_same_bits(tmp_path):
    for side, follow in (("a", None), ("b", tmp_path / "a")):
        model = nn.Embedding(6, 3, sparse=True)
        optimizer = optim.SparseAdam(model.parameters())
        recorder = Recorder(tmp_path / side, model, optimizer, steps=range(3, 5), follow=follow)
        for batch in (
            recorder.batches() if follow else (recorder.begin({"x": torch.randint(6, (9,))}) for _ in range(4))
        ):
            optimizer.zero_grad()
            model(batch["x"]).square().sum().backward()
            optimizer.step()
            recorder.end()
    assert_same_bits(read(tmp_path / "a", 4), read(tmp_path / "b", 4))


class Joined(nn.Module):
    """Like DenseNet, ends with a convolution whose channels divide the classifier's features."""

    def __init__(self, finish, features):
        super().__init__()
        self.conv, self.head, self.finish, self.calls = nn.Conv2d(2, 2, 1), nn.Linear(features, 5), finish, 0

    def forward(self, x):
        self.calls += 1
        return self.head(self.finish(torch.cat([x, self.conv(x)], 1)).relu())


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("finish", "features", "channels"),
    [
        (lambda y: nn.functional.adaptive_avg_pool2d(y, 1).flatten(1), 4, 1),
        (lambda y: torch.cat([y.mean((2, 3)), y.amax((2, 3))], 1), 8, 1),
        (lambda y: y.permute(0, 2, 3, 1).flatten(1), 80, 1),
        (lambda y: y.view(len(y), -1), 80, 4),
    ],
    ids=["pooled", "pooled twice", "channels last", "flattened"],
)
def test_features_are_reordered_only_where_an_image_is_flattened(tmp_path, finish, features, channels, compiled):
    model = Joined(finish, features)
    weight = model.head.weight.detach().numpy().copy()
    record(tmp_path, torch.compile(model, backend="eager") if compiled else model, count=2)
    expected = weight.reshape(5, channels, -1).transpose(2, 1, 0).reshape(features, 5)
    np.testing.assert_array_equal(read(tmp_path, 0)["param/head/kernel"], expected)
    assert model.calls == 2
