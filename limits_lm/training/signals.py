"""Ctrl-C, SIGTERM and a closed terminal ask a run to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def _stopping_signals() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN  # `nohup` ignores it
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Holds back the first such signal until the block ends. A second Ctrl-C acts at once."""
    received: list[int] = []

    def hold(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    usual = {number: signal.signal(number, hold) for number in _stopping_signals()}
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        if signal.getsignal(received[0]) == signal.SIG_IGN:  # as in a script's background job
            raise KeyboardInterrupt  # a stopped run must not pass for a finished one
