"""Running kinems in a subprocess."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess

from casatasks import casalog


def run(command: list[str]) -> None:
    """Run kinems with its output in CASA's log."""
    if shutil.which(command[0]) is None:
        raise RuntimeError(f"{command[0]} was not found. Set KINEMS_COMMAND to the kinems program's path")
    casalog.origin("kinems")
    casalog.post(shlex.join(command), "INFO", "kinems")
    # These would make kinems's Python load CASA's modules.
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONHOME", "PYTHONPATH")}
    environment.update(PYTHONIOENCODING="utf-8", NO_COLOR="1")
    lines = []
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        encoding="utf-8", errors="replace",
    ) as process:  # fmt: skip
        assert process.stdout is not None
        try:
            for line in process.stdout:
                lines.append(line.rstrip())
                casalog.post(lines[-1], "WARN" if line.startswith("Warning:") else "INFO", "kinems")
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        said = [line for line in lines if line.startswith("Error:")] or lines[-12:]
        raise RuntimeError("\n".join([f"kinems ended with status {process.returncode}", *said]))
