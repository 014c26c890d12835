"""The table of commands, from which both the Python functions and the command line are built."""

import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any

from kinems import options
from kinems.errors import exhaustion_named
from kinems.io.paths import require_reachable
from kinems.options.fields import Options
from kinems.options.invocation import Invocation, invoked
from kinems.runtime.process import PROCESS, loading


@dataclass(frozen=True)
class Command:
    """Runs the function of the same name in `kinems.commands.<name>`, which is imported on first use."""

    name: str
    help: str
    options: type[Options]
    arguments: tuple[str, ...] = ()

    def function(self) -> Callable[..., Any]:
        keyword = inspect.Parameter.KEYWORD_ONLY
        positional = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in self.arguments
        ]
        named = [inspect.Parameter(spec.name, keyword, default=spec.default) for spec in fields(self.options)]

        def run(*arguments: Any, progress: Any = None, **keywords: Any) -> Any:
            by_name = {name: keywords.pop(name) for name in self.arguments if name in keywords}
            arguments = inspect.Signature(positional).bind(*arguments, **by_name).args
            chosen = self.options.from_keywords(keywords)
            for path in (*_paths_among(arguments), *chosen.input_paths()):
                require_reachable(path)
            typed = {
                spec.name: getattr(chosen, spec.name)
                for spec in fields(chosen)
                if keywords.get(spec.name) is not None and getattr(chosen, spec.name) != spec.default
            }
            invocation = Invocation(self.name, arguments, typed)
            with PROCESS.borrowed(), exhaustion_named(), _in_single_precision(), invoked(invocation):
                PROCESS.change(_collecting_seldom)
                with loading(module := f"kinems.commands.{self.name}"):
                    job = getattr(import_module(module), self.name)
                return job(*arguments, chosen, *[progress] * (progress is not None))

        run.__name__ = run.__qualname__ = self.name
        run.__doc__ = "\n".join(
            [self.help, "", *(f"{spec.name}: {spec.metadata['help']}" for spec in fields(self.options))]
        )
        named.append(inspect.Parameter("progress", keyword, default=None))
        run.__signature__ = inspect.Signature([*positional, *named])  # type: ignore[attr-defined]
        return run


def _paths_among(arguments: Iterable[Any]) -> Iterator[Path]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _paths_among(argument)
        elif isinstance(argument, str | os.PathLike):
            yield Path(os.path.expanduser(argument))  # noqa: PTH111


def _in_single_precision() -> AbstractContextManager[Any]:
    """A caller's `with jax.enable_x64():` would override, in this thread, what `configure_jax` sets."""
    jax = sys.modules.get("jax")
    return jax.enable_x64(False) if hasattr(jax, "enable_x64") and jax else nullcontext()


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The libraries' objects are many, and collecting among them costs a second of every run.

    kinems's own objects must therefore form no cycles, or each plane of a cube would leave its arrays behind.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 200_000) if thresholds[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "image", "Image one or more Measurement Sets or UVFITS files.", options.ImageOptions, ("vis",)
        ),
        Command(
            "predict",
            "Fill MODEL_DATA, or a copy of a UVFITS file, from a FITS model.",
            options.PredictOptions,
            ("model", "vis"),
        ),
        Command(
            "info",
            "Describe the data, and the grid and method that image would choose.",
            options.InfoOptions,
            ("vis",),
        ),
        Command(
            "plot", "Draw the data beside a model, and an image's contours.", options.PlotOptions, ("vis",)
        ),
        Command(
            "render",
            "Sample a fitted kine field at any times and pixel size.",
            options.RenderOptions,
            ("prefix",),
        ),
        Command("modelfit", "Fit points and Gaussians to each epoch.", options.ModelfitOptions, ("vis",)),
        Command("flow", "Measure motion in a fitted video.", options.FlowOptions, ("prefix",)),
        Command(
            "export", "Convert a model for Difmap, AIPS or eht-imaging.", options.ExportOptions, ("model",)
        ),
        Command("simulate", "Write a Measurement Set of a known sky.", options.SimulateOptions),
        Command("train", "Train or fine-tune a U-Net or GU-Net.", options.TrainOptions),
        Command("demo", "Simulate a small observation, image it and draw the result.", options.DemoOptions),
    )
}
