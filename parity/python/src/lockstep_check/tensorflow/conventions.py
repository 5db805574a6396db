"""The settings of Keras's layers and optimizers in terms that every framework shares, for checking a port.

Keras works a setting into the numbers of several ops. Each such op is marked with the rule for its number, so that it
can be replayed with another framework's settings, which the checker gives it as attributes that begin with "@".
"""

import math
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

from ..trace import Json, Node, Value

Numbers = Mapping[str, float]


def _bias_correction(given: Numbers, beta: str) -> float:
    return 1 - math.pow(given[beta], given["step"])


_RULES: dict[str, Callable[[Numbers], float]] = {
    **{name: itemgetter(name) for name in ("epsilon", "momentum", "learning rate")},
    "new share": lambda given: 1 - given["momentum"],
    "new share of variance": lambda given: (
        (1 - given["momentum"]) * given["count"] / max(given["count"] - given["stored variance"], 1)
    ),
    "share of gradient": lambda given: 1 - given["beta1"],
    "share of square": lambda given: 1 - given["beta2"],
    "step size": lambda given: (
        given["learning rate"] * math.sqrt(_bias_correction(given, "beta2")) / _bias_correction(given, "beta1")
    ),
    "epsilon at the root": lambda given: (
        given["epsilon"] * _bias_correction(given, "beta2") ** (given["place of epsilon"] / 2)
    ),
}
_RULES_OF_OPTIMIZERS = {
    "Adam": ("share of gradient", "share of square", "step size", "epsilon at the root"),
    "SGD": ("learning rate", "momentum"),
}


def _setting(owner: Any, name: str) -> tuple[float, str]:
    return float(getattr(owner, name)), f"{name}={getattr(owner, name)!r}"


def of_layer(layer: Any) -> dict[str, tuple[float, str]]:
    """Each as a number, and as the user knows it."""
    kind = type(layer).__name__
    if kind == "BatchNormalization":
        settings = {name: _setting(layer, name) for name in ("epsilon", "momentum")}
        return settings | {"stored variance": (0.0, "over n")}
    if kind == "Conv2D" and layer.padding == "same":
        # "same" is no fixed amount: it depends on the image's size, and can differ between the two ends.
        return {"padding": (-1.0, "padding='same'")}
    return {"epsilon": _setting(layer, "epsilon")} if kind in ("LayerNormalization", "GroupNormalization") else {}


def of_optimizer(optimizer: Any, rate: float) -> dict[str, tuple[float, str]]:
    kind = type(optimizer).__name__
    settings = {"learning rate": (rate, f"learning_rate={rate!r}")}
    if kind == "SGD":
        return settings | {"momentum": _setting(optimizer, "momentum")}
    if kind not in ("Adam", "AdamW"):
        return {}
    settings |= {f"beta{number}": _setting(optimizer, f"beta_{number}") for number in (1, 2)}
    settings |= {"epsilon": _setting(optimizer, "epsilon"), "place of epsilon": (0.0, "before the bias correction")}
    return settings


def _mark(node: Node, rule: str, given: Numbers) -> None:
    number = _RULES[rule](given)
    for name, value in node.attributes.items():
        if isinstance(value, float) and math.isclose(value, number, rel_tol=1e-9):
            node.call.setdefault("rule", [name, rule, dict(given)])


def mark_layer(layer: Any, nodes: Iterable[Node], statistics: Mapping[str, Value]) -> None:
    """`nodes` are the layer's, and `statistics` its buffers' latest values."""
    given = {name: number for name, (number, _) in of_layer(layer).items()}
    for node in nodes if "epsilon" in given else ():
        if node.op == "Add":
            _mark(node, "epsilon", given)
    for name, value in statistics.items() if "stored variance" in given else ():
        # One sum of the kept share and the new share for each call.
        while value.node.op == "Add" and len(value.node.inputs) == 2:
            kept, new = (each.node for each in value.node.inputs)
            if not (kept.inputs and new.inputs):
                break
            _mark(kept, "momentum", given)
            rule = "new share of variance" if name == "moving_variance" else "new share"
            _mark(new, rule, given | {"count": _samples_behind(new)})
            value = kept.inputs[0]
            value = value.node.inputs[0] if value.node.op == "@stop" and value.node.inputs else value


def _samples_behind(node: Node) -> int:
    channels = math.prod(node.outputs[0][0])
    while node.inputs and math.prod(node.outputs[0][0]) == channels:
        node = node.inputs[0].node
    return math.prod(node.outputs[0][0]) // channels


def mark_update(optimizer: Any, nodes: Iterable[Node], rate: float, step: int) -> None:
    given = {name: number for name, (number, _) in of_optimizer(optimizer, rate).items()} | {"step": step}
    for node in nodes:
        for rule in _RULES_OF_OPTIMIZERS.get(type(optimizer).__name__.removesuffix("W"), ()):
            _mark(node, rule, given)


def apply(attributes: Json, call: Json) -> Json:
    """The attributes under the settings that the checker has given, if it has given any."""
    settings = {name[1:]: value for name, value in attributes.items() if name.startswith("@")}
    if settings and "rule" in call:
        name, rule, own = call["rule"]
        return attributes | {name: _RULES[rule](own | settings)}
    if "padding" in settings and "explicit_paddings" in attributes:
        amounts = [0, 0, *[int(settings["padding"])] * 4, 0, 0]
        return attributes | {"padding": "EXPLICIT", "explicit_paddings": amounts}
    return attributes
