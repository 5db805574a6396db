"""Finds where an op runs, from the Python stack and from autograd's numbering of its nodes."""

import functools
import inspect
import re
import sys
import threading
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from ..sources import LIBRARY, USER, classify
from ..trace import Site
from .loaders import NEXT_BATCH
from .modules import Modules, class_of

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_BACKWARD_CALL = torch.autograd.graph._engine_run_backward.__code__
_TORCH = str(Path(torch.__path__[0]).resolve())
_FRAME_IN_TEXT = re.compile(r'File "(.+?)", line (\d+)')

# Frames between the user's call and the function that was meant.
_PLUMBING = {"wrapper", "wrapped", "inner", "fn", "_fn", "_no_grad_wrapper", "decorate_context", "__torch_dispatch__"}


@functools.cache
def _is_plumbing(file: str) -> bool:
    return file.startswith(_TORCH) and file[len(_TORCH) :].startswith(("/_dynamo/", "/_compile", "/_ops", "/utils/_"))


@functools.cache
def _code(library: str) -> str:
    return "" if library.startswith(_TORCH + "/") else library.rpartition("/")[2]


@functools.cache
def _is_forward_of_function(code: CodeType) -> bool:
    functions = torch.autograd.Function.__subclasses__()
    return any(getattr(inspect.unwrap(each.forward), "__code__", None) is code for each in functions)


class _Thread(threading.local):
    updating = False
    # Set while a compiled graph's ops are being recorded, whose lines are not on the stack.
    fixed: Site | None = None


class Sites:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._forward: dict[int, Site] = {}
        self.thread = _Thread()
        # The frame that has started the backward pass under way, which another thread may be running.
        self.starter: FrameType | None = None

    def at(self, lines: tuple[str, ...]) -> Site:
        return Site(lines, stage="update" if self.thread.updating else "forward")

    def here(self) -> Site:
        if self.thread.fixed is not None:
            return self.thread.fixed
        node = torch._C._current_autograd_node()
        inner, outermost = self._walk(sys._getframe(1))
        outermost = outermost or self.starter
        if node is None or self.thread.updating:
            site = inner._replace(stage="update") if self.thread.updating else inner
        elif node.name().endswith("AccumulateGrad") and not inner.lines:
            site = self._walk(outermost)[0]._replace(stage="accumulate", function="backward", library="")
        else:
            forward = self._forward.get(node._sequence_nr()) or self._walk(outermost)[0]
            site = forward._replace(stage="backward")
            if inner.layer is not None:
                # Activation checkpointing runs modules again.
                site = inner._replace(stage="backward", lines=inner.lines + forward.lines, recomputed=True)
            elif inner.lines:
                site = site._replace(lines=inner.lines + forward.lines, function=inner.function, code="", custom=True)
        # Autograd has just numbered this op's node, if it made one.
        if node is None or torch.is_grad_enabled():
            self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, site)
        return site

    def in_graph(self, node: Any, outer: Site, owner: Any) -> Site:
        """Of a node of a compiled graph that is called from `outer`. `owner` is its module, if that is known."""
        frames = [(*classify(file), line) for file, line in _FRAME_IN_TEXT.findall(node.meta.get("stack_trace") or "")]
        lines = tuple(f"{name}:{line}" for whose, name, line in reversed(frames) if whose == USER)
        library = f"{frames[-1][1]}:{frames[-1][2]}" if frames and frames[-1][0] == LIBRARY else ""
        called = (node.meta.get("source_fn_stack") or node.meta.get("fwd_source_fn_stack") or [("", "")])[-1][1]
        site = Site(
            lines + outer.lines, library, getattr(called, "__name__", str(called)), _code(library), compiled=True
        )
        return self._in_module(site, owner)._replace(stage=outer.stage)

    def parameter_owners(self) -> dict[int, Any]:
        """The module of each parameter, by the parameter's identity."""
        return {id(each): module for _, module in self._modules.named() for each in module._parameters.values()}

    def forget_old(self) -> None:
        """A graph that is kept over many updates loses its lines, so that memory stays bounded."""
        if len(self._forward) > 200_000:
            self._forward = dict(list(self._forward.items())[-100_000:])

    def _in_module(self, site: Site, module: Any) -> Site:
        if module is None:
            return site
        history = self._modules.history(module)
        return site._replace(layer=history.number, training=module.training, phase_lines=history.phase)

    def _walk(self, frame: FrameType | None) -> tuple[Site, FrameType | None]:
        """Walks outwards until a backward pass was started, and returns the frame beyond that too."""
        lines: list[str] = []
        library = function = ""
        module = loader = None
        in_function = 0
        in_torch = True
        while frame is not None and frame.f_code is not _BACKWARD_CALL:
            code = frame.f_code
            owner, name = classify(code.co_filename)
            if owner == USER:
                lines.append(f"{name}:{frame.f_lineno}")
            elif code is NEXT_BATCH:
                loader = getattr(frame.f_locals["self"], "_lockstep_number", None)
            elif code is _MODULE_CALL:
                called = frame.f_locals["self"]
                module = called if module is None else module
                function = class_of(module).__name__ if not lines else function
            elif owner == LIBRARY and not lines and (in_torch or module is None) and not _is_plumbing(name):
                # A line in another library says more than the line in PyTorch that it calls.
                if not library or (in_torch and not name.startswith(_TORCH)):
                    library, in_torch = f"{name}:{frame.f_lineno}", name.startswith(_TORCH)
                if module is None and code.co_name not in _PLUMBING:
                    function = code.co_name
            if code.co_name == "forward" and _is_forward_of_function(code):
                in_function = len(lines)
            frame = frame.f_back
        site = Site(tuple(lines), library, function, _code(library), loader=loader, in_function=in_function)
        return self._in_module(site, module), frame and frame.f_back
