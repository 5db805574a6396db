"""Ops that draw random numbers. Their results enter the trace as data, with what it takes to tell two draws apart."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..trace import Json, Site
from . import devices
from .operators import Schema, tensors_in
from .stand_ins.attention import FUSED

if TYPE_CHECKING:
    from .capture import Capture


def draws(schema: Schema, named: Json) -> bool:
    """Attention and recurrent kernels count as random even where their dropout is off."""
    off = named.get("dropout_p", named.get("dropout")) == 0 or False in (named.get("train"), named.get("training"))
    return schema.is_random and not off and not schema.name.startswith("cudnn_rnn")


def _law(name: str, named: Json, numbers: Json) -> str:
    """Equal for two draws from one distribution."""
    if name == "dropout" or (name == "bernoulli" and "p" in numbers):
        return f"bernoulli {named['p'] if name == 'bernoulli' else 1 - named['p']:.12g}"
    return f"{name.removesuffix('_like')} {sorted(numbers.values())}"


class Draws:
    def __init__(self, capture: "Capture") -> None:
        self._capture = capture
        self._first_seed = torch.initial_seed()
        self._masks = devices.AttentionMasks()

    def note_generator(self, named: Json) -> int:
        """Returns its seed."""
        seeds, seed = self._capture.session.seeds, devices.seed_of(named)
        seeds.note_draw("PyTorch's generator", seed)
        if seed == self._first_seed:
            seeds.note_chance("framework")
        return seed

    def origin(self, name: str, named: Json, site: Site, kernel: str = "") -> Json:
        """`kernel` names one that takes its numbers from the generator in a way of its own."""
        numbers = {key: repr(value) for key, value in named.items() if type(value) in (int, float)}
        origin = {"what": "draw", "op": name, "settings": numbers, "seed": str(self.note_generator(named))}
        shape = next((each.shape for each in tensors_in(list(named.values()))), named.get("size", [named.get("n", 1)]))
        self._capture.session.note("events", {**origin, "count": math.prod(shape), "site": site})
        generator = f"{devices.model_of(devices.device_of(named))} {kernel}".strip()
        return {**origin, "law": _law(name, named, numbers), "generator": generator}

    def with_mask(
        self, func: Any, schema: Schema, named: Json, site: Site
    ) -> tuple[Json, Callable[[Any], None]] | None:
        """For a fused attention with dropout: its arguments with the mask as `keep`, and a hook for its result."""
        if schema.name.removesuffix("_backward") not in FUSED or not named["dropout_p"]:
            return None
        if schema.name not in FUSED:
            return {**named, "keep": self._masks.recall(named)}, lambda _: None
        mask = self._masks.foresee(func, named)
        origin = self.origin("dropout", {"mask": mask, "p": named["dropout_p"]}, site, schema.name)
        self._capture.memory.forget(mask, (origin, site))
        return {**named, "keep": mask}, functools.partial(self._masks.keep, mask=mask)
