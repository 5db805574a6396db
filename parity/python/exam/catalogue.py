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
from typing import Any, NoReturn

import torch
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves, tree_map_only

from lockstep_check import pytorch
from lockstep_check.replay import replay
from lockstep_check.session import Session, Settings

Json = dict[str, Any]


class Replaying(Session):
    """Replays each turn at once, and keeps what went wrong."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.problems: list[str] = []
        self._held: dict[tuple[int, int], Json] = {}

    def _serve(self) -> None:
        pass

    def _finish(self) -> None:
        pass

    def fail(self, reason: str) -> NoReturn:
        raise RuntimeError(reason)

    def _send(self, message: Json) -> None:
        assert self.backend is not None
        turn = json.loads(json.dumps(message["turn"], default=lambda value: value.reference))
        nodes, places = self._graph(turn)
        observed = {
            (node["number"], int(output)): data
            for node in turn["nodes"]
            for output, data in node.get("observed", {}).items()
        }
        narrow = replay(
            self.backend, {"nodes": nodes, "wide": False, "saved": [[*places[each], None] for each in observed]}
        )
        wide = replay(self.backend, {"nodes": nodes, "wide": True})
        self.problems += [reply["failed"]["reason"] for reply in (narrow, wide) if "failed" in reply]
        self.problems += [f"{nodes[index]['op']} has no f64 form" for index in wide.get("rounded", [])]
        origins = [node["origin"] for node in nodes if "origin" in node]
        self.problems += [f"{each['op']} keeps its result" for each in origins if each["what"] == "opaque"]
        self.problems += [
            f"{each['op']} is far from f64" for each in turn.get("audits", []) if each["error"] > 16 * each["noise"]
        ]
        if [each["checksum"] for each in narrow.get("saved", [])] != [each["checksum"] for each in observed.values()]:
            self.problems.append("other bits")
        self._held |= observed | {(node["number"], 0): node["data"] for node in turn["nodes"] if "data" in node}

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


def _train(optimizer: Any, loss_of: Callable[[], Any]) -> None:
    def closure() -> Any:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        if isinstance(optimizer, torch.optim.SparseAdam):
            for each in optimizer.param_groups[0]["params"]:
                each.grad = each.grad.to_sparse()
        return loss

    for _ in range(2):
        optimizer.step(closure)


def _train_module(info: Any, sample: Any) -> None:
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
            torch.optim.SGD({id(each): each for each in [*module.parameters(), *trained]}.values(), lr=1e-9),
            loss_of,
        )


def _train_with(info: Any, sample: Any) -> None:
    weights = [torch.randn(3, 4, requires_grad=True), torch.randn(4, 2, requires_grad=True)]
    optimizer = info.optim_cls(weights, **sample.kwargs)
    _train(optimizer, lambda: (weights[0] @ weights[1]).sin().sum())


def _entries(most: int) -> Iterator[tuple[str, list[Callable[[], None]]]]:
    for info in module_db:
        samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=True, training=True)
        yield info.name, [partial(_train_module, info, sample) for sample in samples[:most]]
    for info in optim_db:
        samples = info.optim_inputs_func(device="cpu")
        yield f"optim.{info.name}", [partial(_train_with, info, sample) for sample in samples[:most]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3, help="the most for each module or optimizer")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    audit = {"plain_ulps": 16, "flipping": 2**-14}
    with tempfile.TemporaryDirectory() as folder:
        session = Replaying(Settings(folder, seed=0, skip=0, compile=False, differences=False, port=0, audit=audit))
        pytorch.install(session)
        passed = count = 0
        for name, runs in _entries(options.samples):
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
