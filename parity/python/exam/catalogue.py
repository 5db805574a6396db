"""Captures and replays the modules and optimizers that PyTorch lists for its own tests.

Each is trained for two steps. It passes if the replay in its own dtype has the real run's bits, and the replay in f64
runs with no op that had to keep its rounded result. This file takes the checker's place, in the script's own process.
"""

import argparse
import json
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map_only

from lockstep_check import pytorch
from lockstep_check.pytorch import tensors
from lockstep_check.replay import replay
from lockstep_check.session import Session, Settings

Json = dict[str, Any]


class Replaying(Session):
    """Replays each turn at once, and keeps what went wrong."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.problems: list[str] = []
        self.real: Callable[[], list[Any]] = list
        self._held: dict[tuple[int, int], Json] = {}

    def _serve(self) -> None:
        pass

    def _send(self, message: Json) -> None:
        assert self.backend is not None
        turn = json.loads(json.dumps(message["turn"], default=lambda value: value.reference))
        alive = {tuple(value) for value in turn["alive"]}
        parameters = turn["updates"][0]["parameters"]
        after = {each["name"]: each["value"] for each in turn["variables"]}
        results = [tuple(value) for each in parameters for value in (each["gradient"], after[each["name"]]) if value]
        nodes, places = self._graph(turn)
        saved = sorted(alive | set(results), key=places.__getitem__)
        for value in saved:
            nodes[places[value][0]].setdefault("save", []).append(places[value][1])
        narrow = replay(self.backend, {"nodes": nodes, "wide": False})
        wide = replay(self.backend, {"nodes": nodes, "wide": True})
        self.problems += [reply["failed"]["reason"] for reply in (narrow, wide) if "failed" in reply]
        self.problems += [f"{nodes[index]['op']} has no f64 form" for index in wide.get("rounded", [])]
        origins = [node["origin"] for node in nodes if "origin" in node]
        self.problems += [f"{each['op']} keeps its result" for each in origins if each["what"] == "opaque"]
        self.problems += [
            f"{each['op']} is far from f64" for each in turn.get("audits", []) if each["error"] > 16 * each["noise"]
        ]
        self._held = dict(zip(saved, narrow.get("saved", []), strict=False))
        with self.backend.replaying(False):
            replayed = [tensors.checksum(tensors.load(self._held[value])) for value in results if value in self._held]
            if replayed != [tensors.checksum(each) for each in self.real()]:
                self.problems.append("other bits")

    def _graph(self, turn: Json) -> tuple[list[Json], dict[Any, tuple[int, int]]]:
        nodes: list[Json] = []
        places: dict[Any, tuple[int, int]] = {}
        for node in turn["nodes"]:
            outputs = [(node["number"], output) for output in range(len(node["outputs"]))]
            if node.get("carried"):
                for value in filter(self._held.__contains__, outputs):
                    places[value] = len(nodes), 0
                    nodes.append({"op": "@data", "inputs": [], "data": self._held[value]})
            else:
                places.update((value, (len(nodes), value[1])) for value in outputs)
                nodes.append({**node, "inputs": [places[tuple(value)] for value in node["inputs"]]})
        return nodes, places


def _train(session: Replaying, optimizer: Any, loss_of: Callable[[], Any]) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    gradients: list[Any] = []

    def closure() -> Any:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        if isinstance(optimizer, torch.optim.SparseAdam):
            for each in parameters:
                each.grad = each.grad.to_sparse()
        if not gradients:
            gradients.extend(None if each.grad is None else each.grad.clone() for each in parameters)
        return loss

    session.real = lambda: [
        each for pair in zip(gradients, parameters, strict=True) for each in pair if each is not None
    ]
    for _ in range(2):
        gradients.clear()
        optimizer.step(closure)


def _train_module(session: Replaying, info: Any, sample: Any) -> None:
    module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).float()
    # Some samples are computed from other tensors.
    given = (sample.forward_input.args, sample.forward_input.kwargs)
    args, kwargs = tree_map_only(torch.Tensor, lambda each: each.detach().requires_grad_(each.requires_grad), given)

    def loss_of() -> Any:
        outputs = tree_leaves(module(*args, **kwargs))
        return sum(each.square().sum() for each in outputs if torch.is_tensor(each) and each.requires_grad)

    leaves = tree_leaves([args, kwargs])
    trained = [each for each in leaves if torch.is_tensor(each) and each.requires_grad]
    # A lazy module makes its parameters now, and one that has nothing to train cannot take a step.
    if torch.is_tensor(loss_of()):
        _train(
            session,
            torch.optim.SGD({id(each): each for each in [*module.parameters(), *trained]}.values(), lr=1e-9),
            loss_of,
        )


def _train_with(session: Replaying, info: Any, sample: Any) -> None:
    weights = [torch.randn(3, 4, requires_grad=True), torch.randn(4, 2, requires_grad=True)]
    optimizer = info.optim_cls(weights, **sample.kwargs)
    _train(session, optimizer, lambda: (weights[0] @ weights[1]).sin().sum())


def _entries(session: Replaying, most: int) -> Iterator[tuple[str, list[Callable[[], None]]]]:
    for info in module_db:
        samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=True, training=True)
        yield info.name, [partial(_train_module, session, info, sample) for sample in samples[:most]]
    for info in optim_db:
        samples = info.optim_inputs_func(device="cpu")
        yield f"optim.{info.name}", [partial(_train_with, session, info, sample) for sample in samples[:most]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3, help="the most for each module or optimizer")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        session = Replaying(Settings(folder, seed=0, skip=0, compile=False, differences=False, port=0))
        pytorch.install(session)
        passed = count = 0
        for name, runs in _entries(session, options.samples):
            session.problems = []
            for run in runs:
                try:
                    run()
                except Exception as error:
                    session.problems.append(f"{type(error).__name__}: {str(error)[:100]}")
            count += 1
            passed += not session.problems
            if session.problems:
                print(f"{name}: {', '.join(sorted(set(session.problems)))}", flush=True)
    print(f"{passed} of {count} modules and optimizers pass")
    raise SystemExit(passed < 0.95 * count)


if __name__ == "__main__":
    main()
