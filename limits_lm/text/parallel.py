"""Work on blocks of text on all cores, in order and in bounded memory."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

THREADS = min(os.process_cpu_count() or 1, 8)  # more would only wait for memory and the interpreter's lock


def map_on_all_cores[Block, Result](
    work: Callable[[Block], Result], blocks: Iterable[Block], alone: int
) -> Iterator[Result]:
    """Like `map`. The first `alone` blocks are done here, so that a small job never waits for workers to start.

    The workers are fresh interpreters that do not run the caller's script again. So the script needs no
    `__main__` guard, and may have started JAX, whose threads would not survive a fork.
    """
    remaining = iter(blocks)
    yield from map(work, itertools.islice(remaining, alone))
    if not (following := list(itertools.islice(remaining, 1))):
        return
    import multiprocessing

    import loky

    remaining, cores = itertools.chain(following, remaining), loky.cpu_count()
    if cores == 1 or multiprocessing.current_process().daemon:  # a daemon may have no children
        yield from map(work, remaining)
        return
    with loky.ProcessPoolExecutor(cores) as pool:
        yield from _map_in_order(pool, work, remaining, 2 * cores)


def map_on_threads[Block, Result](
    work: Callable[[Block], Result], blocks: Iterable[Block], threads: int = THREADS
) -> Iterator[Result]:
    """Like `map`, for work that releases the interpreter's lock. A single block is done here."""
    remaining = iter(blocks)
    if len(first := list(itertools.islice(remaining, 2))) < 2 or threads == 1:
        yield from map(work, itertools.chain(first, remaining))
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from _map_in_order(pool, work, itertools.chain(first, remaining), 2 * threads)


def _map_in_order[Block, Result](
    pool: Executor, work: Callable[[Block], Result], blocks: Iterator[Block], ahead: int
) -> Iterator[Result]:
    pending = collections.deque(pool.submit(work, block) for block in itertools.islice(blocks, ahead))
    for block in blocks:
        yield pending.popleft().result()
        pending.append(pool.submit(work, block))
    while pending:
        yield pending.popleft().result()
