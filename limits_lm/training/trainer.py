"""A run's live state on the devices: starting or restoring it, taking a step, and validating."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.engine import Engine
from limits_lm.inference.neural import NeuralScorer
from limits_lm.inference.neural_loading import StoredModel
from limits_lm.inference.perplexity import encoded_blocks, perplexity
from limits_lm.inference.programs import Programs
from limits_lm.inference.scorer import Scorer
from limits_lm.nn import devices, runtime, version_1
from limits_lm.nn.feeds import Tiers
from limits_lm.nn.model import Blueprint
from limits_lm.nn.owners import Owners
from limits_lm.nn.weights import Weights
from limits_lm.storage.checkpoint_arrays import Damaged
from limits_lm.storage.checkpoints import WEIGHTS, Checkpoint, Checkpoints, Progress
from limits_lm.storage.pieces import Source
from limits_lm.text.corpus import Corpus
from limits_lm.training import hosts
from limits_lm.training.feeding import DevicePlan, Feeder, Text, step_feed
from limits_lm.training.fine_tuning import carried_weights, counts_in, read_origin
from limits_lm.training.runs import Run
from limits_lm.training.step import Report, Shares, Step

log = logging.getLogger(__name__)


def training_text(corpus: Corpus, run: Run) -> Text:
    lexicon, vocabulary = corpus.lexicon, run.vocabulary
    if vocabulary.words == corpus.vocabulary.words:
        return Text(corpus.splits["train"], lexicon, lexicon)  # which begins with the vocabulary
    return Text(corpus.splits["train"], vocabulary.lexicon_of(lexicon.words), vocabulary.lexicon)


class Trainer:
    def __init__(self, run: Run, corpus: Corpus) -> None:
        config, counts, count = run.config, run.vocabulary.counts, jax.device_count()
        self.run, self.corpus, self.checkpoints = run, corpus, Checkpoints(run.path)
        count_new_text = functools.partial(counts_in, corpus, run.vocabulary) if run.init_from else None
        self.blueprint = Blueprint(config, counts, runtime.matmul_dtype(config.train.precision), count_new_text)
        if remark := self.blueprint.network.head.remark():
            log.info("%s", remark)
        text = training_text(corpus, run)
        self.feeder = Feeder(self.blueprint, text, run.streams, run.seed, count, devices.local_numbers())
        demands = self.feeder.sample_demands()
        self.tiers = Tiers(hosts.collect(demands).max(axis=0) if demands.size else demands)
        self._step = Step(self.blueprint, run.streams, count)
        self._dealings = {name: dealing for name, (dealing, _) in self._step.layout().items()}
        self._parallel_step = devices.parallel(self._step, in_axes=0, out_axes=(0, None), donate=(0,))
        self._programs = Programs(Blueprint(config, counts))
        self._gather = devices.parallel(self._whole_weights, in_axes=0, out_axes=None)
        self.progress, self._shares = Progress(), Shares()
        self._last_report: Report | None = None
        with runtime.making_weights():
            steps = hosts.on_leader(self.checkpoints.steps)
            self._restore(steps) if steps else hosts.on_each(functools.partial(self._start, text))

    def _place(self, arrays: Mapping[str, Source]) -> None:
        self._shares.clear()
        for name, dealing in self._dealings.items():
            self._shares[name] = dealing.place(arrays[name], donatable=True)

    def _start(self, text: Text) -> None:
        run, initial = self.run, self.blueprint.initial_weights(self.run.seed)
        if run.config.train.table_guess:
            from limits_lm.training.guessing import with_guesses  # SciPy is slow to import

            initial = with_guesses(initial, self.blueprint, text, run.vocabulary, run.seed)

        def start_from(origin: StoredModel) -> None:
            self._place(self._step.initial_arrays(carried_weights(origin, self.blueprint, run.vocabulary, initial)))

        read_origin(run.init_from, start_from) if run.init_from else self._place(self._step.initial_arrays(initial))

    def _restore(self, steps: list[int]) -> None:
        """From the newest checkpoint of which every host can read its shares."""

        def load(checkpoint: Checkpoint) -> None:
            arrays = version_1.upgraded_arrays(checkpoint.arrays(), self.blueprint)
            for name, dealing in self._dealings.items():
                if name not in arrays or arrays[name].shape != dealing.shape:
                    raise UserError(
                        f"{checkpoint.folder} does not fit the run's parts: they need {name} {dealing.shape}"
                    )
            self._place(arrays)
            self.progress = checkpoint.progress

        for step in steps:
            try:
                hosts.on_each(functools.partial(self.checkpoints.read, step, load))
            except Damaged as error:
                log.warning("%s", error)
                continue
            if step != steps[0]:
                log.warning("the %d steps since the last good checkpoint are lost", steps[0] - step)
            log.info("resuming from step %s", f"{step:,}")
            return
        raise UserError(self.checkpoints.none_intact())

    def step(self, plans: list[DevicePlan], tier: int, step: int, rate_factor: float, news: Any) -> Report:
        """Starts a step. Its report is not yet computed."""
        feed = step_feed(plans, self.tiers.capacities(tier), step, rate_factor, news)
        if jax.default_backend() == "cpu":
            jax.block_until_ready(self._last_report)  # each step that waits its turn would hold its own scratch memory
        self._shares, report = self._parallel_step(self._shares, feed)
        self._last_report = report
        return report

    def _whole_weights(self, shares: Weights) -> Weights:
        exactly = Owners(jax.device_count())
        return {name: exactly.whole(share, self.blueprint.shapes[name]) for name, share in shares.items()}

    def validate(self) -> float:
        """Exact perplexity, with the tables where they are. A char-LSTM head's is the raw one, which is far cheaper."""
        blueprint, vocabulary = self._programs.blueprint, self.run.vocabulary
        dense = self._gather({name: self._shares[WEIGHTS + name] for name in (*blueprint.dense, *blueprint.start)})
        tables = {name: self._shares[WEIGHTS + name] for name in blueprint.tables}
        scorer = NeuralScorer(blueprint, vocabulary, Engine(self._programs, dense, tables, vocabulary.lexicon))
        carried: dict[Scorer, Any] | None = None if self.run.config.train.shuffle else {}
        total = 0.0
        for text in encoded_blocks(scorer, self.corpus.sentences("valid")):
            total += scorer.token_logprobs(text, np.full(len(text.ids), not scorer.scores_spellings), carried).sum()
        total = hosts.on_leader(lambda: float(total))  # hosts decide by it, so it must not differ by a rounding
        if not np.isfinite(total):
            raise FloatingPointError("the validation loss")
        return perplexity(total, len(self.corpus.splits["valid"].ids))

    @property
    def bytes_on_host(self) -> int:
        return sum(shares.nbytes for shares in self._shares.values())

    def arrays(self, snapshot: bool) -> dict[str, Source]:
        """This host's part of a checkpoint."""
        return {name: dealing.source(self._shares[name], snapshot) for name, dealing in self._dealings.items()}
