"""Telling why an input cannot be read: the system may be in the way, and the file itself sound."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kinems.errors import InputError
from kinems.io.paths import BAD_PATH, require_reachable

COPY_AGAIN = "Copy the whole set again, with its table.lock files, which hold the row counts"
_OPEN_FEWER = "Raise the limit with ulimit -n, or close other files"
_SYSTEM_FAULTS = {  # faults of the machine, after which the same command may succeed
    errno.EMFILE: _OPEN_FEWER,
    errno.ENFILE: _OPEN_FEWER,
    errno.EIO: "Check the disk",
    errno.ESTALE: "Mount the disk again",
    errno.ENOMEM: "Free some memory",
    errno.ENOLCK: "Copy the set to a disk that has file locks",
}


def refuse_system_error(name: object, error: Exception) -> None:
    """Raise a clear error if the system caused this one. casacore gives the cause only as text."""
    for code, mend in ({errno.EACCES: BAD_PATH[errno.EACCES]} | _SYSTEM_FAULTS).items():
        reason = os.strerror(code)
        if error.errno == code if isinstance(error, OSError) else reason in str(error):
            cause = f"{name} cannot be read: {reason}"
            raise (InputError(cause, mend) if code in BAD_PATH else OSError(f"{cause}. {mend}.")) from error


@contextmanager
def damage_refused(*paths: Path) -> Iterator[None]:
    """For reading these CASA tables. casacore raises RuntimeError for every fault."""
    name = ", ".join(map(str, paths[:3])) + " or another input" * (len(paths) > 3)
    try:
        yield
    except UnicodeDecodeError as error:
        cause = f"{name} holds a name that is not UTF-8 text"
        raise InputError(cause, "Rewrite it with taql or CASA") from error
    except RuntimeError as error:
        refuse_system_error(name, error)
        for path in paths:  # casacore may call a table missing that it cannot open
            for part in (path, *path.glob("table.*")):
                require_reachable(part)
        cause = f"{name} is damaged, and cannot be read ({' '.join(str(error).split())})"
        raise InputError(cause, COPY_AGAIN) from error
