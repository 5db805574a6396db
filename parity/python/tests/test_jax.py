"""Trees and random keys of JAX's."""

from collections import OrderedDict
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from lockstep_recorder import Recorder, compare
from support import outcome, read


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Line:
    slope: jax.Array
    rest: OrderedDict
    label: str = field(default="line", metadata={"static": True})


def train(folder, seed, **options):
    first = Line(jnp.full(2, seed + 1.0), OrderedDict(z=jnp.zeros(()), a=jnp.ones(())))
    state = {"param": first, "state": {"key": jax.random.key(seed)}}
    recorder = Recorder(folder, state, **options)
    for step in range(3):
        key, batch = recorder.begin(key=jax.random.key(seed + step), batch=Line(jnp.arange(2.0) + seed, OrderedDict()))
        state["state"]["key"], noise = jax.random.split(state["state"]["key"])
        x = batch.slope + jax.random.normal(key, (2,)) + jax.random.normal(noise, (2,))
        loss, gradients = jax.value_and_grad(lambda p, x: ((p.slope * x + p.rest["z"]) ** 2).sum())(state["param"], x)
        state["param"] = jax.tree.map(lambda p, g: p - 0.01 * g, state["param"], recorder.gradients(gradients))
        recorder.end(loss=loss)
    return state["param"], jax.tree.structure(first)


def test_any_tree_and_random_keys_are_recorded_and_followed(tmp_path):
    train(tmp_path / "a", 0)
    assert read(tmp_path / "a", 0).keys() == {"param/slope", "param/rest/z", "param/rest/a", "state/key"}
    assert read(tmp_path / "a", 2)["input/key"].tolist() == [0, 1]
    assert read(tmp_path / "a", 2)["input/batch/slope"].tolist() == [0, 1]
    parameters, structure = train(tmp_path / "b", 5, follow=tmp_path / "a")
    assert jax.tree.structure(parameters) == structure
    assert outcome(compare(tmp_path / "a", tmp_path / "b")) == ("identical", 3)


def test_batches_gives_a_key_as_a_key(tmp_path):
    recorder = Recorder(tmp_path / "a", {"param": {"w": 1.0}})
    key = recorder.begin(key=jax.random.key(7, impl="rbg"))
    recorder.end()
    assert next(Recorder(tmp_path / "b", {"param": {"w": 1.0}}, follow=tmp_path / "a").batches())["key"] == key
