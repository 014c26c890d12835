"""What a job needs in order to be resumed."""

import hashlib
from collections.abc import Iterable
from functools import reduce
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]


class Checkpoints(Protocol):
    """Where unfinished fits keep their state."""

    def load(self, name: str) -> Arrays | None: ...

    def save(self, name: str, arrays: Arrays) -> None: ...


def flattened(tree: dict[str, Any], path: str = "") -> dict[str, Any]:
    """The leaves of nested dictionaries, with their keys joined by "/"."""
    leaves: dict[str, Any] = {}
    for name, part in tree.items():
        leaves |= flattened(part, f"{path}{name}/") if isinstance(part, dict) else {path + name: part}
    return leaves


def named_leaves(tree: dict[str, Any]) -> Arrays:
    """The same, as NumPy arrays to be stored."""
    return {name: np.asarray(leaf) for name, leaf in flattened(tree).items()}


def nested(arrays: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flattened`."""
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *branches, leaf = name.split("/")
        reduce(lambda node, key: node.setdefault(key, {}), branches, tree)[leaf] = array
    return tree


def fingerprint(settings: Any, arrays: Iterable[Any]) -> str:
    """A name for a checkpoint, which changes with the release, the settings' text and the arrays."""
    digest = hashlib.sha256(repr((version("kinems"), settings)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()[:16]
