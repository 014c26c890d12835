"""JAX pytrees as the named arrays of a checkpoint."""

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


def tree_fingerprint(settings: Any, tree: Any) -> str:
    return fingerprint(settings, jax.tree.leaves(tree))
