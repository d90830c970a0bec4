"""One writer at a time, also on a cluster's file system, where `flock` may be missing or hold on one node only.

The holder keeps rewriting the lock file, and empties it when done. Where the system cannot vouch that a file's writer
is dead, a newcomer watches the file for a few of those heartbeats. So a killed process never blocks the next for long.
"""

import contextlib
import itertools
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from limits_lm.errors import UserError

_BEAT_SECONDS, _SILENT_BEATS = 1.0, 12


def _flock(file: BinaryIO, complaint: str) -> bool:
    """Whether the system holds the lock for us. It then drops it with the process."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(complaint) from None
    except ImportError, OSError:
        return False
    return True


def _is_beating(lock: Path) -> bool:
    first = lock.read_bytes()
    for _ in range(4 * _SILENT_BEATS):
        time.sleep(_BEAT_SECONDS / 4)
        if lock.read_bytes() != first:  # opened anew each time, which makes NFS ask its server
            return True
    return False


@contextlib.contextmanager
def locked(lock: Path, complaint: str) -> Iterator[None]:
    host, done = f"{socket.gethostname()} ".encode(), threading.Event()
    own = host + secrets.token_hex(8).encode()

    def sign(beat: int) -> None:
        file.seek(0)
        file.write(own + b" %12d\n" % beat)
        file.truncate()
        with contextlib.suppress(OSError):
            os.fsync(file.fileno())

    def keep_signing() -> None:
        for beat in itertools.count(1):
            if done.wait(_BEAT_SECONDS):
                return
            with contextlib.suppress(OSError):  # the work itself reports a failing disk
                sign(beat)

    lock.touch()
    with lock.open("r+b", buffering=0) as file:
        is_held, earlier = _flock(file, complaint), file.read()
        if earlier and not (is_held and earlier.startswith(host)) and _is_beating(lock):
            raise UserError(complaint)
        sign(0)
        if not is_held:  # of two that start together, the later signature wins
            time.sleep(_BEAT_SECONDS / 4)
            if not lock.read_bytes().startswith(own):
                raise UserError(complaint)
        (heart := threading.Thread(target=keep_signing, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            with contextlib.suppress(OSError):
                file.truncate(0)
