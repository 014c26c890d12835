"""JAX pytrees as the named arrays of a checkpoint."""

from functools import reduce
from typing import Any

import jax
import numpy as np

from kinems.runtime.checkpoints import Arrays, fingerprint


def numbered_leaves(tree: Any) -> Arrays:
    return {str(number): np.asarray(leaf) for number, leaf in enumerate(jax.tree.leaves(tree))}


def restored_tree(like: Any, arrays: Arrays) -> Any:
    return jax.tree.unflatten(
        jax.tree.structure(like), [arrays[str(number)] for number in range(len(arrays))]
    )


def named_leaves(tree: dict[str, Any]) -> Arrays:
    """The leaves of nested dictionaries, with their keys joined by "/"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def nested(arrays: Arrays) -> dict[str, Any]:
    """The inverse of `named_leaves`."""
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *branches, leaf = name.split("/")
        reduce(lambda node, key: node.setdefault(key, {}), branches, tree)[leaf] = array
    return tree


def tree_fingerprint(settings: Any, tree: Any) -> str:
    return fingerprint(settings, jax.tree.leaves(tree))
