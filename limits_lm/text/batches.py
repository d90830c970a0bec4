"""Training batches as a pure function of the step, so that a run can seek to any step on any number of devices.

An epoch lays its sentences end to end and cuts them into equal streams; a step takes the next `unroll` tokens
of each. Every token is a target exactly once an epoch, and what is left of the last step is masked.
"""

from typing import NamedTuple

import numpy as np

from limits_lm.text.corpus import Split
from limits_lm.text.vocabulary import as_inputs

_STEPS_A_READ, _SENTENCES_A_BLOCK = 32, 1 << 20


class Batch(NamedTuple):
    """Time-major [unroll, streams]. Inputs and targets are positions in the corpus's lexicon."""

    inputs: np.ndarray
    targets: np.ndarray
    mask: np.ndarray


class Batches:
    def __init__(
        self,
        split: Split,
        streams: int,
        unroll: int,
        shuffle: bool,
        seed: int,
        share: range | None = None,
        both_ways: bool = False,
    ) -> None:
        """`share` is the streams that this host reads. Any past the last are empty, so that devices get equal parts.

        With `both_ways`, a batch goes on with as many rows again, in which each stream is read from its end.
        """
        self._both_ways = both_ways
        self._split, self._unroll, self._shuffle, self._seed = split, unroll, shuffle, seed
        self.tokens_an_epoch = len(split.ids)
        self._lengths = np.diff(np.arange(streams + 1) * self.tokens_an_epoch // streams)
        own = np.array(share or range(streams))[:, None]
        self._starts, self._stops = (
            np.minimum(own + edge, streams) * self.tokens_an_epoch // streams for edge in (0, 1)
        )
        self.steps_an_epoch = -(-int(self._lengths.max()) // unroll)
        self._epoch, self._read = -1, (-1, -1)

    def tokens_before(self, step: int) -> int:
        """Targets of all hosts in the steps before this one."""
        epochs, within = divmod(step, self.steps_an_epoch)
        return epochs * self.tokens_an_epoch + int(np.minimum(self._lengths, within * self._unroll).sum())

    def __getitem__(self, step: int) -> Batch:
        epoch, within = divmod(step, self.steps_an_epoch)
        read, offset = divmod(within, _STEPS_A_READ)
        if self._read != (epoch, read):
            first, ways = read * _STEPS_A_READ * self._unroll, (False, True)[: 1 + self._both_ways]
            self._read, self._rows = (epoch, read), [self._read_rows(epoch, first, backward) for backward in ways]
        window = slice(offset * self._unroll, (offset + 1) * self._unroll)
        if not self._both_ways:
            return Batch(*(rows[window] for rows in self._rows[0]))
        inputs, targets, mask = (
            np.concatenate([rows[window] for rows in both]) for both in zip(*self._rows, strict=True)
        )
        return Batch(inputs, targets, mask * np.float32(0.5))  # a token's loss is the mean of the two directions'

    def _read_rows(self, epoch: int, first: int, backward: bool) -> Batch:
        positions = self._starts + np.arange(first, first + _STEPS_A_READ * self._unroll)
        mask = positions < self._stops
        if backward:
            positions = self._starts + self._stops - 1 - positions
        positions %= self.tokens_an_epoch
        if self._shuffle:
            self._order_sentences(epoch)
            places = self._shuffled_ends.searchsorted(positions.astype(self._shuffled_ends.dtype), side="right")
            positions += self._split.ends.take(self._order.take(places)) - self._shuffled_ends.take(places)
        ids = self._split.ids
        # Position -1 is the last `</S>`, so the first sentence starts like every other.
        earlier, later = ids.take(positions - 1), ids.take(positions)
        rows = (later, earlier, mask) if backward else (as_inputs(earlier), later, mask)
        return Batch(*(np.ascontiguousarray(row.T) for row in rows))

    def _order_sentences(self, epoch: int) -> None:
        """Every process holds this order, so it takes few bytes a sentence, and is made without further copies."""
        if epoch == self._epoch:
            return
        ends, self._epoch = self._split.ends, epoch
        self._order = np.arange(len(ends), dtype=np.min_scalar_type(-len(ends)))
        np.random.default_rng([self._seed, epoch]).shuffle(self._order)
        self._shuffled_ends = lengths = np.empty(len(ends), np.min_scalar_type(-self.tokens_an_epoch - 1))
        for start in range(0, len(ends), _SENTENCES_A_BLOCK):
            block = self._order[start : start + _SENTENCES_A_BLOCK]
            lengths[start : start + len(block)] = ends.take(block) - ends.take(block - 1) * (block > 0)
        np.cumsum(lengths, dtype=lengths.dtype, out=self._shuffled_ends)
