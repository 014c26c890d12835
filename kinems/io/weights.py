"""The weights of a trained network."""

import hashlib
import json
from pathlib import Path
from typing import Any

from kinems.errors import InputError
from kinems.io.archives import Format
from kinems.runtime.checkpoints import Arrays

# In version 2, the first layer of one of the paper's networks may also take the model.
WEIGHTS = Format("kinems weights", 2, "a file that kinems train wrote")
SHIPPED = Path(__file__).parents[1] / "solvers" / "learned" / "weights"


def write_weights(path: Path, network: str, arrays: Arrays, training: dict[str, Any]) -> None:
    """Kernels are stored in half precision. `training` records how they were made."""
    arrays = {name: array.astype("float16") if array.ndim > 1 else array for name, array in arrays.items()}
    header = {"network": network, "sha256": _digest(arrays), "training": json.dumps(training, default=str)}
    WEIGHTS.write(path, arrays, header)


def read_weights(path: Path) -> tuple[str, Arrays]:
    """The network's name and its arrays."""
    header, arrays = WEIGHTS.read(path)
    if header.get("sha256") != _digest(arrays):
        raise InputError(f"{path} is damaged: its checksum does not match", "Copy or train it again")
    return header.get("network", ""), arrays


def shipped_weights(network: str) -> Path:
    return SHIPPED / f"{network}.safetensors"


def _digest(arrays: Arrays) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()
