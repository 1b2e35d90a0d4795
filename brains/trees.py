"""Nested dicts of settings. None of these functions changes its arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
Keys = tuple[str, ...]  # the way from the top of a tree to one of its values


def dotted(keys: Keys) -> str:
    return ".".join(keys)


def nest(keys: Keys, value: Any) -> Any:
    """The tree that holds nothing but `value`, at `keys`."""
    return {keys[0]: nest(keys[1:], value)} if keys else value


def find(tree: Any, keys: Keys) -> Any:
    """The value at `keys`, or None."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def leaves(tree: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each value that is no section, with its keys."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from leaves(value, (*keys, str(key)))
    else:
        yield keys, tree


def merge(weak: Any, strong: Any) -> Any:
    """Sections are joined key by key; any other value of `strong` replaces that of `weak`."""
    if not (isinstance(weak, Mapping) and isinstance(strong, Mapping)):
        return strong
    return {**weak, **{key: merge(weak.get(key), value) for key, value in strong.items()}}


def without(tree: Tree, other: Tree) -> Tree:
    """`tree` less every value that `other` has a say in."""
    return {
        key: without(value, other[key]) if key in other else value
        for key, value in tree.items()
        if key not in other or (isinstance(value, dict) and isinstance(other[key], dict))
    }


def only_nulls(tree: Tree) -> Tree:
    inner = {key: only_nulls(value) for key, value in tree.items() if isinstance(value, dict)}
    return {key: inner.get(key) for key, value in tree.items() if value is None or inner.get(key)}


def stated(tree: Tree) -> Tree:
    """The tree without its nulls, which ask for a default."""
    kept = {key: value for key, value in tree.items() if value is not None}
    return {key: stated(value) if isinstance(value, dict) else value for key, value in kept.items()}
