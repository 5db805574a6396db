"""Nested containers of arrays: dictionaries, lists and tuples, and whatever JAX takes for a tree."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .names import join

#: A container's children with their keys, and a function that makes a like container of other children.
_Node = tuple[list[tuple[Any, Any]], Callable[[list[Any]], Any]]


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The values in a tree, with their keys joined by "/"."""
    if (node := _node(tree)) is not None:
        for key, child in node[0]:
            yield from leaves(child, join(path, str(key)))
    elif tree is not None:
        yield path, tree


def map_leaves(
    function: Callable[[str, Any], Any], tree: Any, path: str = "", is_leaf: Callable[[Any], bool] = lambda _: False
) -> Any:
    """A tree of the same containers, with `function(path, leaf)` for each leaf."""
    if is_leaf(tree) or (node := _node(tree)) is None:
        return tree if tree is None else function(path, tree)
    children, rebuild = node
    return rebuild([map_leaves(function, child, join(path, str(key)), is_leaf) for key, child in children])


def is_tree(value: Any) -> bool:
    return _node(value) is not None


def _node(tree: Any) -> _Node | None:
    container: Any = type(tree)
    if isinstance(tree, dict):
        return list(tree.items()), lambda children: _with_values(tree, children)
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return list(zip(tree._fields, tree, strict=True)), container._make
    if isinstance(tree, list | tuple):
        return list(enumerate(tree)), container
    if isinstance(tree, Mapping):
        return list(tree.items()), lambda children: container(dict(zip(tree, children, strict=True)))
    return _jax_node(tree)


def _with_values(dictionary: dict[Any, Any], values: list[Any]) -> dict[Any, Any]:
    result = copy.copy(dictionary)
    result.update(zip(dictionary, values, strict=True))
    return result


def _jax_node(tree: Any) -> _Node | None:
    """A program that has not imported JAX has no container of JAX's."""
    jax = sys.modules.get("jax")
    if jax is None or tree is None:
        return None
    children, structure = jax.tree_util.tree_flatten_with_path(tree, is_leaf=lambda value: value is not tree)
    if children and not children[0][0]:
        return None
    return [(jax.tree_util.keystr(keys, simple=True), child) for keys, child in children], structure.unflatten
