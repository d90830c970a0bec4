"""A run's live state: taking a step, validating, saving and restoring."""

import logging
from typing import Any

import jax
import numpy as np

from limits_lm.inference.engine import Programs
from limits_lm.inference.neural import NeuralScorer
from limits_lm.inference.perplexity import encoded_blocks, perplexity
from limits_lm.inference.scorer import Scorer
from limits_lm.nn import runtime
from limits_lm.nn.feeds import Feed, Tiers
from limits_lm.nn.heads.softmax import too_many_samples
from limits_lm.nn.model import Blueprint
from limits_lm.storage.checkpoints import Checkpoints, Progress
from limits_lm.text.corpus import Corpus
from limits_lm.training import devices, feeding, hosts
from limits_lm.training.fine_tuning import carried_weights
from limits_lm.training.runs import Run
from limits_lm.training.step import State, Step

_CARRY = "carry"

log = logging.getLogger(__name__)


def _named(state: State) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in jax.tree.leaves_with_path(state)
    }


class Trainer:
    def __init__(self, run: Run, corpus: Corpus) -> None:
        config, counts = run.config, corpus.vocabulary.counts
        if too_many_samples(config, len(counts)):
            log.info(
                "using the full softmax: %d samples are more than half of %d words", config.head.samples, len(counts)
            )
        self.run, self.corpus, self.checkpoints = run, corpus, Checkpoints(run.path)
        self.blueprint = Blueprint(config, counts, runtime.matmul_dtype(config.train.precision))
        self._programs = Programs(Blueprint(config, counts))
        where = jax.local_device_count(), jax.process_index(), jax.process_count()
        self.feeder = feeding.Feeder(self.blueprint, corpus, run.streams, run.seed, *where)
        self.tiers = Tiers(np.concatenate(hosts.collect(self.feeder.sample_demands())))
        step = Step(self.blueprint, run.streams)
        self._parallel_step = devices.parallel(step)
        with runtime.making_weights():
            self.progress, self._state, carry = self._restore(step) if self.checkpoints.steps() else self._start(step)
        own = carry.take(np.array(self.feeder.share), axis=0, mode="clip")
        self._carry = devices.split(own.reshape(jax.local_device_count(), self.feeder.streams_a_device, -1))

    def _start(self, step: Step) -> tuple[Progress, State, np.ndarray]:
        run, blueprint = self.run, self.blueprint
        arrays = (
            carried_weights(run.origin, blueprint, self.corpus.vocabulary, run.seed)
            if run.origin
            else blueprint.initial_weights(run.seed)
        )
        run.origin = None
        weights = {name: devices.replicate(array) for name, array in arrays}
        state = devices.run_replicated(step.initial_state, weights)._replace(weights=weights)
        return Progress(), state, np.zeros((run.streams, blueprint.network.core.state_size), np.float32)

    def _restore(self, step: Step) -> tuple[Progress, State, np.ndarray]:
        steps = self.checkpoints.steps()
        progress, arrays = self.checkpoints.first_intact(steps, devices.replicate)
        if progress.step != steps[0]:
            log.warning("the %d steps since the last good checkpoint are lost", steps[0] - progress.step)
        log.info("resuming from step %s", f"{progress.step:,}")
        shapes = self.blueprint.abstract_weights()
        layout = jax.eval_shape(step.initial_state, shapes)._replace(weights=shapes)
        state = jax.tree.unflatten(jax.tree.structure(layout), [arrays[name] for name in _named(layout)])
        return progress, state, np.asarray(arrays[_CARRY])

    def step(self, feeds: list[Feed], tier: int, rate_factor: float) -> jax.Array:
        """Starts a step and returns its total loss, which is not yet computed."""
        feed = feeding.stacked(feeds, self.tiers.capacities(tier), rate_factor)
        if jax.default_backend() == "cpu":
            self._carry.block_until_ready()  # each step that waits its turn would hold scratch memory of its own
        self._state, self._carry, total = self._parallel_step(self._state, self._carry, feed)
        return total

    def validate(self) -> float:
        """Exact perplexity. A char-LSTM head's is the raw one, which is far cheaper."""
        scorer = NeuralScorer(self._programs, self.corpus.vocabulary, devices.copies(self._state.weights))
        # Running text is one stream, which every host scores whole. Otherwise each scores its share of the sentences.
        carried: dict[Scorer, Any] | None = None if self.run.config.train.shuffle else {}
        shares = jax.process_count() if carried is None else 1
        total = 0.0
        for text in encoded_blocks(scorer, self.corpus.sentences("valid", jax.process_index() % shares, shares)):
            total += scorer.token_logprobs(text, np.full(len(text.ids), not scorer.scores_spellings), carried).sum()
        if not np.isfinite(total := hosts.collect(np.array(total))[:shares].sum(dtype=np.float64)):
            raise FloatingPointError("the validation loss")
        return perplexity(float(total), len(self.corpus.splits["valid"].ids))

    def save(self) -> None:
        carry = hosts.collect(np.asarray(self._carry))
        arrays = _named(self._state) | {
            _CARRY: devices.replicate(carry.reshape(-1, carry.shape[-1])[: self.run.streams])
        }
        shared = {name: devices.viewed(array, devices.on_all_devices()) for name, array in arrays.items()}
        self.checkpoints.save(self.progress, shared, hosts.is_leader())
