"""Saying truly why the system refuses a path."""

import errno
import os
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
    return error.strerror or str(error)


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
