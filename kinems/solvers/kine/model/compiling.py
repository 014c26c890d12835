"""How kine's programs are compiled. A still takes longer to compile than to fit.

JAX first traces a function into a program, and then compiles that. Its own cache saves only the second
stage, so the traces are kept beside it, under a name that covers everything on which they depend.
"""

from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

import jax
import jaxlib

from kinems.runtime.compilation_cache import read_trace, write_trace

# XLA's older CPU code generator takes half the time, for code that is about as fast. JAX 0.10 still has it.
OLDER_GENERATOR = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# XLA's own sums take longer to compile than YNNPACK's, but are quicker along any axis except the last.
OWN_SUMS = {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.__version_info__ < (0, 12) else {}
BRIEF = OLDER_GENERATOR | {"xla_backend_optimization_level": 1}
LONG_RUNNING = OWN_SUMS | {"xla_cpu_prefer_vector_width": 512}
SOURCE = sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[3].rglob("*.py"))))).hexdigest()


class Program:
    """`jax.jit`, for a function whose first `static` arguments are settings.

    Matrix products keep full single precision. A GPU would round them to 10 bits, which costs dynamic range.
    """

    def __init__(self, function: Callable[..., Any], static: int, long_running: bool = False) -> None:
        self._function = jax.default_matmul_precision("highest")(function)
        self._static, self._options = static, LONG_RUNNING if long_running else BRIEF
        self.traced_anew = jax.jit(
            self._function, static_argnums=range(static), compiler_options=self._options
        )
        self._loaded, self._lock = lru_cache(256)(self._load), Lock()

    def __call__(self, *arguments: Any) -> Any:
        if jax.default_backend() != "cpu":
            return self.traced_anew(*arguments)
        leaves, structure = jax.tree.flatten(arguments[self._static :])
        shapes = tuple((one.shape, one.dtype) for one in map(jax.typeof, leaves))
        with self._lock:  # segments that are fitted side by side share one trace
            program = self._loaded(arguments[: self._static], structure, shapes)
        return program(*leaves)

    def _load(self, settings: tuple, structure: Any, shapes: tuple) -> Callable[..., Any]:
        """The function of the leaves of its other arguments, for these settings."""
        name = self._function.__name__
        identity = SOURCE, jax.__version__, jaxlib.__version__, settings, structure, shapes
        entry = f"{name}-{sha256(repr(identity).encode()).hexdigest()}"
        folder = jax.config.values["jax_compilation_cache_dir"]
        trace = folder and read_trace(Path(folder), entry)
        inputs = [jax.ShapeDtypeStruct(*one) for one in shapes]
        if not trace:
            of_leaves = jax.jit(lambda *leaves: self._function(*settings, *structure.unflatten(leaves)))
            trace = bytes(jax.export.export(of_leaves)(*inputs).serialize())
            if folder:
                write_trace(Path(folder), entry, trace)
        call = jax.export.deserialize(bytearray(trace)).call
        return jax.jit(call, compiler_options=self._options).lower(*inputs).compile()
