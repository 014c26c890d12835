"""How kine's programs are compiled. A still takes longer to compile than to fit."""

from collections.abc import Callable
from typing import Any

import jax

# XLA's older CPU code generator takes half the time, for code that is about as fast. JAX 0.10 still has it.
OLDER_GENERATOR = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
BRIEF = OLDER_GENERATOR | {"xla_backend_optimization_level": 1}
LONG_RUNNING = {"xla_cpu_prefer_vector_width": 512}


def compiled(static: int, long_running: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """`jax.jit`, for a function whose first `static` arguments are settings.

    Matrix products keep full single precision. A GPU would round them to 10 bits, which costs dynamic range.
    """

    def decorator(function: Callable[..., Any]) -> Any:
        precise = jax.default_matmul_precision("highest")(function)
        return jax.jit(
            precise, static_argnums=range(static), compiler_options=LONG_RUNNING if long_running else BRIEF
        )

    return decorator
