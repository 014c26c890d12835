"""JAX pytrees as the named arrays of a checkpoint."""

import hashlib
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from kinems.runtime.checkpoints import Arrays


def numbered_leaves(tree: Any) -> Arrays:
    return {str(number): np.asarray(leaf) for number, leaf in enumerate(jax.tree.leaves(tree))}


def restored_tree(like: Any, arrays: Arrays) -> Any:
    return jax.tree.unflatten(
        jax.tree.structure(like), [arrays[str(number)] for number in range(len(arrays))]
    )


def fingerprint(settings: Any, tree: Any) -> str:
    """A name for a checkpoint, which changes with the release, the settings' text and the tree's arrays."""
    digest = hashlib.sha256(repr((version("kinems"), settings)).encode())
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()[:16]
