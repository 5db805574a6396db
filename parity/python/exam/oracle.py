"""Finds the step at which two scripts first differ, from plain runs that use nothing of the checker.

Both runs make the same calls up to a fault, so until then they have the same bits. Run as a program, this file runs
the script that it is given and saves what each update saw and left.
"""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

# A first effect that is smaller could pass for rounding.
FAINT = 1e-5

Update = tuple[int, list[Any]]


def _watch_torch(updates: list[Update]) -> None:
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    losses: list[Any] = []
    modules: list[Any] = []
    counts: dict[int, int] = {}
    leaves: list[Any] = []

    def note(count: int, tensors: list[Any]) -> None:
        present = [*losses, *(each for each in tensors if each is not None)]
        updates.append((count, [each.detach().double().numpy().copy() for each in present]))
        losses.clear()

    def after_step(optimizer: Any, *_: Any) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        slots = [slot for state in optimizer.state.values() for slot in state.values() if torch.is_tensor(slot)]
        buffers = [buffer for module in modules for buffer in module.buffers(recurse=False)]
        counts[id(optimizer)] = counts.get(id(optimizer), 0) + 1
        note(counts[id(optimizer)], [*weights, *(weight.grad for weight in weights), *slots, *buffers])

    def backward(loss: Any, *args: Any, original: Any = torch.Tensor.backward, **kwargs: Any) -> None:
        scope = sys._getframe(1).f_globals
        by_hand = not any(isinstance(each, torch.optim.Optimizer) for each in scope.values())
        if by_hand and leaves:
            note(len(updates) + 1, leaves)
        original(loss, *args, **kwargs)
        losses.append(loss)
        if by_hand:
            leaves[:] = [
                each for each in scope.values() if torch.is_tensor(each) and each.requires_grad and each.is_leaf
            ]
            losses.extend(leaf.grad.clone() for leaf in leaves if leaf.grad is not None)

    torch.Tensor.backward = backward
    torch.nn.modules.module.register_module_buffer_registration_hook(lambda module, *_: modules.append(module))
    register_optimizer_step_post_hook(after_step)


def _watch_tensorflow(updates: list[Update]) -> None:
    """Graphs run eagerly here. Without an optimizer, an update is looked at when the next gradient is taken."""
    import keras
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    seen: list[Any] = []
    counts: dict[int, int] = {}
    apply, differentiate = keras.optimizers.SGD.apply, tf.GradientTape.gradient

    def note(owner: Any, tensors: list[Any]) -> None:
        counts[id(owner)] = counts.get(id(owner), 0) + 1
        present = [each for each in (*seen, *tensors) if each is not None]
        updates.append((counts[id(owner)], [np.array(tf.convert_to_tensor(each), float) for each in present]))
        seen.clear()

    def update(optimizer: Any, gradients: Any, weights: Any) -> None:
        apply(optimizer, gradients, weights)
        models = [each for each in vars(sys.modules["__main__"]).values() if isinstance(each, keras.Model)]
        statistics = [each for model in models for each in model.non_trainable_weights]
        slots = [each for each in optimizer.variables if each.shape]
        note(optimizer, [*gradients, *weights, *statistics, *slots])

    def gradient(tape: Any, loss: Any, sources: Any) -> Any:
        if isinstance(sources, list) and isinstance(sources[0], tf.Variable) and seen:
            note(None, sources)
        found = differentiate(tape, loss, sources)
        if isinstance(sources, list):
            seen.extend([loss, *found] if isinstance(sources[0], tf.Variable) else [loss])
        return found

    keras.Optimizer.apply, tf.GradientTape.gradient = update, gradient


def _run(python: str, script: Path) -> list[Update] | None:
    saved = script.with_suffix(".updates")
    done = subprocess.run([python, __file__, script, saved], capture_output=True, check=False)
    return pickle.loads(saved.read_bytes()) if done.returncode == 0 and saved.exists() else None


def first_effect(python: str, sound: Path, faulty: Path) -> int | None:
    """None if the faulty script crashes or takes other steps, or if the fault's first effect is nil or faint."""
    before, after = _run(python, sound), _run(python, faulty)
    if before is None or after is None or [count for count, _ in before] != [count for count, _ in after]:
        return None
    for (count, ours), (_, theirs) in zip(before, after, strict=True):
        if [each.shape for each in ours] != [each.shape for each in theirs]:
            return count
        if not all(np.isfinite(each).all() for each in theirs):
            return None
        # A tensor that is truly zero holds only noise.
        gaps = [abs(one - other).max() / max(abs(one).max(), 1e-3) for one, other in zip(ours, theirs, strict=True)]
        if max(gaps) > 0:
            return count if max(gaps) > FAINT else None
    return None


if __name__ == "__main__":
    found: list[Update] = []
    (_watch_torch if "import torch" in Path(sys.argv[1]).read_text() else _watch_tensorflow)(found)
    target = Path(sys.argv[2])
    runpy.run_path(sys.argv[1], run_name="__main__")
    target.write_bytes(pickle.dumps(found))
