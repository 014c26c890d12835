"""Saying truly why the system refuses a path."""

import errno
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from kinems.errors import InputError

# The user must give another path, or mend this one; any other refusal is the system's.
BAD_PATH = {
    errno.EACCES: "Check the permissions of it and of the folders above it",
    errno.EPERM: "Check the permissions of it and of the folders above it",
    errno.ELOOP: "Mend the symbolic links, which form a loop",
    errno.ENOENT: "Check the path",
    errno.ENOTDIR: "Check the path",
    errno.ENAMETOOLONG: "Use a shorter name",
    errno.EROFS: "Use a file system that can be written to",
}


def explained(error: OSError) -> str:
    """The system's reason, without its number or the name of a temporary file."""
    if re.search(r"\d+ requested and \d+ written", str(error)):  # all that NumPy says of a failed write
        return "the disk is full, or a quota or ulimit -f has been reached"
    return error.strerror or str(error)


def require_room(folder: Path, size: int) -> None:
    """Raise the system's own error unless `size` bytes fit in `folder`.

    casacore aborts the process if the disk fills while it writes a table, so it must be asked first.
    """
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.truncate(size)  # past a limit on the size of files, this fails
        if shutil.disk_usage(folder).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if sys.platform == "linux":  # only this notices a quota
            os.posix_fallocate(probe.fileno(), 0, size)


def require_reachable(path: Path) -> None:
    """Refuse an input that may be there but cannot be read. `Path.exists` would call some of these absent."""
    try:
        path.stat()
        if not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except FileNotFoundError:
        if path.is_symlink():
            cause = f"{path} is a symbolic link to {os.path.realpath(path)}, which does not exist"
            raise InputError(cause, "Mend the link") from None
    except OSError as error:
        if error.errno not in BAD_PATH:
            raise
        raise InputError(f"{path} cannot be read: {explained(error)}", BAD_PATH[error.errno]) from None


def require_utf8(path: Path) -> None:
    """casacore takes only UTF-8 for the whole path of a table."""
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        cause = f"The path {path.absolute()} is not valid UTF-8 (it may be Latin-1), which casacore needs"
        raise InputError(cause, "Rename it, or choose another -o") from None
