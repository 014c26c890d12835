"""Run by test_column_swap: replaces a column in copies of a table, and is killed later in each.

At its nth step in `column_swap`, a writer asks Linux for SIGKILL at the next change to the table's
folder. So it dies between casacore's own writes too.
"""

import fcntl
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from kinems.io import column_swap
from kinems.io.locks import write_locked

CHANGES = fcntl.DN_CREATE, fcntl.DN_MODIFY, fcntl.DN_DELETE, fcntl.DN_RENAME
STEPS = {"addcols", "flush", "taql", "removecols", "replace", "_forget_counts"}


def write(path, value):
    with (
        write_locked(Path(path)) as table,
        column_swap.replacement(table, "MODEL_DATA", (2, 3, 4), 1) as name,
    ):
        table.putcol(name, 0 * table.getcol("DATA") + value)


def write_until_killed(path, calls, change):
    def count(frame, event, argument):
        nonlocal calls
        if event == "call" and frame.f_code.co_name in STEPS and frame.f_back.f_globals is vars(column_swap):
            calls -= 1
            if not calls:
                folder = os.open(path, os.O_RDONLY)
                fcntl.fcntl(folder, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(folder, fcntl.F_NOTIFY, change)

    sys.setprofile(count)
    write(path, 2)


if __name__ == "__main__":
    for original, change in itertools.product(sys.argv[1:], CHANGES):
        for calls in itertools.count(1):
            path = shutil.copytree(original, f"{original}-{change}-{calls}")
            if not os.fork():
                write_until_killed(path, calls, change)
                os._exit(0)
            if os.wait()[1] != signal.SIGKILL:
                break
