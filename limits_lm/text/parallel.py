"""Work on blocks of text on all cores, in order and in bounded memory."""

import collections
import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Block = TypeVar("Block")
Result = TypeVar("Result")


def map_on_all_cores(work: Callable[[Block], Result], blocks: Iterable[Block], alone: int) -> Iterator[Result]:
    """Like `map`. The first `alone` blocks are done here, so that a small job never waits for workers to start.

    The workers are fresh interpreters that do not run the caller's script again. So the script needs no
    `__main__` guard, and may have started JAX, whose threads would not survive a fork.
    """
    remaining = iter(blocks)
    yield from map(work, itertools.islice(remaining, alone))
    if not (following := list(itertools.islice(remaining, 1))):
        return
    import loky

    remaining, cores = itertools.chain(following, remaining), loky.cpu_count()
    if cores == 1 or multiprocessing.current_process().daemon:  # a daemon may have no children
        yield from map(work, remaining)
        return
    with loky.ProcessPoolExecutor(cores) as pool:
        pending = collections.deque(pool.submit(work, block) for block in itertools.islice(remaining, 2 * cores))
        for block in remaining:
            yield pending.popleft().result()
            pending.append(pool.submit(work, block))
        while pending:
            yield pending.popleft().result()
