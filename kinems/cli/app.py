"""The `kinems` command: options from their definitions, errors as exit statuses."""

import atexit
import gc
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from kinems.commands import COMMANDS, Command
from kinems.errors import FitError, InputError
from kinems.options.fields import flag_name, value_hint, value_type
from kinems.runtime.process import PROCESS

BAD_INPUT, BAD_FIT, INTERRUPTED = 2, 3, 130
_ARGUMENTS = {
    name: Annotated[kind, typer.Argument(help=text, readable=False)]  # kinems says better why it is not
    for name, kind, text in (
        ("vis", list[Path], "Measurement Sets or UVFITS files."),
        ("model", Path, "A FITS model in Jy/pixel."),
        ("prefix", Path, "The prefix of a kine run, or its saved field."),
    )
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"kinems {version('kinems')}")
        raise typer.Exit


def _general(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Only here to give `--version` a home."""


def _parameter(spec: Field) -> inspect.Parameter:
    rules = spec.metadata
    names = filter(None, (flag_name(spec.name), rules["short"]))
    kind: Any = str if value_type(spec) is Path else value_type(spec)  # a Path would lose its final slash
    option = typer.Option(
        *names, help=rules["help"], metavar=value_hint(spec) or None, rich_help_panel=rules["group"]
    )
    return inspect.Parameter(
        spec.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=spec.default,
        annotation=Annotated[kind | None, option],
    )


def _refusal(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Set --memory to what is free."
    if error.strerror is None:
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror


def _callback(command: Command) -> Callable[..., None]:
    def run(quiet: bool, **keywords: Any) -> None:
        atexit.register(gc.freeze)  # or the last collection takes a quarter of a second
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a batch system's stop, as Ctrl-C
        PROCESS.is_ours = True
        from kinems.cli import display

        try:
            with display.progress(quiet or command.name == "info") as progress:  # its table is its log
                result = command.function()(**keywords, progress=progress)
        except InputError as error:
            display.fail(str(error))
            raise typer.Exit(BAD_INPUT) from None
        except FitError as error:
            if error.result is not None:
                display.show(error.result)
            display.fail(str(error))
            raise typer.Exit(BAD_FIT) from None
        except (OSError, MemoryError) as error:
            display.fail(_refusal(error))
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            display.fail("Interrupted. The same command resumes a fit from its checkpoint.")
            raise typer.Exit(INTERRUPTED) from None
        if not quiet or command.name == "info":
            display.show(result)

    keyword = inspect.Parameter.KEYWORD_ONLY
    quiet = typer.Option("--quiet", "-q", help="Print only warnings and errors.", rich_help_panel="General")
    parameters = [inspect.Parameter(name, keyword, annotation=_ARGUMENTS[name]) for name in command.arguments]
    parameters += [
        *map(_parameter, fields(command.options)),
        inspect.Parameter("quiet", keyword, default=False, annotation=Annotated[bool, quiet]),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _app(commands: Iterable[Command]) -> typer.Typer:
    app = typer.Typer(
        help="Radio interferometric images and videos from Measurement Sets and UVFITS files.",
        callback=_general,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in commands:
        app.command(command.name, help=command.help)(_callback(command))
    return app


app = _app(COMMANDS.values())


def main() -> None:
    """The `kinems` program. It prepares only the options of the command that is named."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # jobs never use more, and idle threads spin while NumPy loads
    named = [COMMANDS[word] for word in sys.argv[1:2] if word in COMMANDS]
    (_app(named) if named else app)(prog_name="kinems")
