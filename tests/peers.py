"""Running CASA, casaviewer, Stimela and eht-imaging, from the environment that KINEMS_TEST_PEERS names."""

import os
import pickle
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

VARIABLE = "KINEMS_TEST_PEERS"
ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "tests/plugins/scripts"


class Peers:
    def __init__(self, scratch):
        self.folder = Path(os.environ[VARIABLE]).resolve()
        program = Path(scratch, "kinems")  # this checkout's, whichever is installed
        python = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable])
        program.write_text(f'#!/bin/sh\nexec {python} -m kinems "$@"\n')
        program.chmod(0o755)
        self.environment = os.environ | {
            "PATH": f"{scratch}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(str(ROOT / "plugins" / name) for name in ("casa", "stimela")),
            "CASASITECONFIG": str(SCRIPTS / "casa_config.py"),
            "MPLBACKEND": "Agg",
        }

    def run(self, program, *arguments, under=()):
        command = [*under, self.folder / "bin" / program, *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=1200)
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
        return done.stdout + done.stderr

    def python(self, code, under=(), **variables):
        """Runs `code` with these variables set, and gives what it leaves in `result`."""
        exchange = Path("exchange.pickle").resolve()
        exchange.write_bytes(pickle.dumps(variables | {"result": None}))
        start = f"import pickle\nglobals().update(pickle.load(open({str(exchange)!r}, 'rb')))\n"
        end = f"\nwith open({str(exchange)!r}, 'wb') as file:\n    pickle.dump(result, file)\n"
        self.run("python", "-c", start + textwrap.dedent(code) + end, under=under)
        return pickle.loads(exchange.read_bytes())
