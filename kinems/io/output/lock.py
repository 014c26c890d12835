"""One run at a time for each output. The lock ends with its process, however that ends."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TextIO

from kinems.errors import InputError
from kinems.io.paths import BAD_PATH, explained


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Makes the folder of `target`, and removes it again if nothing is left there."""
    path = target.with_name(f".{target.name}.kinems-lock")
    missing = list(takewhile(lambda folder: not os.path.lexists(folder), path.parents))
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, missing)
        try:
            file = _acquired(path)
        except OSError as error:
            if error.errno not in BAD_PATH:
                raise
            cause = f"{target} cannot be written: {explained(error)}"
            raise InputError(cause, "Choose another -o") from None
        if file is None:
            raise InputError(f"Another run is writing {target}", "Wait until it ends, or choose another -o")
        stack.enter_context(file)
        stack.callback(path.unlink, missing_ok=True)
        yield


def _acquired(path: Path) -> TextIO | None:
    """The open lock file, or None if another run holds it."""
    while True:
        with suppress(FileExistsError):  # if it is not a folder, opening says what it is
            path.parent.mkdir(parents=True)
        with ExitStack() as stack:
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
            file = stack.enter_context(os.fdopen(os.open(path, flags, 0o666), "r+"))
            if not _take(file):
                return None
            # A run that ended meanwhile has removed the file, and a lock on that would keep nobody out.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    stack.pop_all()
                    return file


def _take(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP):
            raise
        return _sign(file)
    return True


def _sign(file: TextIO) -> bool:
    """Lustre and NFS may lack flock. There the first process to sign the file holds it while it lives."""
    if _signatures(file):
        return False
    own = f"{socket.gethostname()} {os.getpid()} {file.fileno()}"
    print(own, file=file, flush=True)
    return _signatures(file)[0] == own


def _signatures(file: TextIO) -> list[str]:
    """Those of living processes. One on another machine cannot be told from one that was killed."""
    file.seek(0)
    lines = [line.split() for line in file.read().splitlines()]
    here = [words for words in lines if len(words) == 3 and words[0] == socket.gethostname()]
    return [" ".join(words) for words in here if _is_alive(int(words[1]))]


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)  # sends nothing
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
