"""An encoder, a core and a head, joined."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from limits_lm.errors import UserError
from limits_lm.nn.arithmetic import Dropping, Matmul
from limits_lm.nn.config import Config
from limits_lm.nn.cores.base import Core, State
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.noise import Draw
from limits_lm.nn.specs import Context
from limits_lm.nn.weights import Cost, Declared, Init, Lookup, Part, Rows, Table, with_variance
from limits_lm.storage.pieces import Piece, Source, row_blocks
from limits_lm.text.batches import Batch
from limits_lm.text.spelling import Lexicon
from limits_lm.text.vocabulary import END_ID, START_ID

START_STATE = "start_state"  # what a sentence is scored from: measured in training, not learned


class BatchFeed(NamedTuple):
    encoder: Feed
    head: Feed
    mask_TxB: Any
    resets_TxB: Any
    at_boundary_B: Any  # whether a stream's last word ends a sentence
    dropping: Dropping | None


class Network(Part):
    config: Config
    context: Context

    def setup(self) -> None:
        config = self.config
        self.head = config.head.build(config.core.output_width, self.context)
        self.encoder = config.encoder.build(config.core.width, self.head.word_table(), self.context)
        self.core = config.core.build(self.encoder.width, self.context.matmul)
        if config.core.bidirectional:
            self.backward_core = config.core.build(self.encoder.width, self.context.matmul)

    def cores(self) -> list[Core]:
        return [self.core, self.backward_core] if self.config.core.bidirectional else [self.core]

    def zero_state(self, streams: int) -> State:
        """What training carries from step to step."""
        states = [core.zero_state(streams) for core in self.cores()]
        return states if self.config.core.bidirectional else states[0]

    def loss(self, feed: BatchFeed, rows: Rows, state: State) -> tuple[Array, State]:
        """The sum of the batch's losses, and the state to carry on."""
        x_TxBxD = self.encoder(feed.encoder, rows).reshape(*feed.mask_TxB.shape, -1)
        read = self._both_ways if self.config.core.bidirectional else self.core
        outputs, state = read(x_TxBxD, state, feed.resets_TxB, feed.dropping)
        losses = self.head.loss(outputs[-1].reshape(feed.mask_TxB.size, -1), feed.head, rows)
        return (losses * feed.mask_TxB.ravel()).sum(), state

    def _both_ways(
        self, x_TxBxD: Array, states: State, resets_TxB: Array, dropping: Dropping | None
    ) -> tuple[list[Array], State]:
        """The second half of the time axis is other text, read backwards. So the encoder and the head serve both."""
        droppings = dropping, dropping and Dropping(dropping.rate, ~dropping.stream_seeds)
        halves = zip(self.cores(), jnp.split(x_TxBxD, 2), states, jnp.split(resets_TxB, 2), droppings, strict=True)
        (forward, forward_state), (backward, backward_state) = (
            core(x, state, resets, own) for core, x, state, resets, own in halves
        )
        return [jnp.concatenate([forward[-1], backward[-1]])], [forward_state, backward_state]

    def plan(
        self, batch: Batch, lexicon: Lexicon, vocabulary: Lexicon, noise: Draw | None, dropping: Dropping | None = None
    ) -> BatchFeed:
        """Runs on the host. The batch holds positions in `lexicon`, which may have words that `vocabulary` lacks."""
        return BatchFeed(
            self.encoder.plan(batch.inputs.ravel(), lexicon),
            self.head.plan_loss(lexicon.ids.take(batch.targets.ravel()), vocabulary, noise),
            batch.mask,
            # Only a backward stream has `</S>` as an input.
            (batch.inputs == START_ID) | (batch.inputs == END_ID) if self.config.resets_state else None,
            batch.targets[-1] == END_ID,
            dropping,
        )

    def lookups(self, feed: BatchFeed) -> dict[str, Lookup]:
        return self.encoder.lookups(feed.encoder) | self.head.lookups(feed.head)


class Blueprint:
    """A network without values. It plans on the host, knows its weights' names and shapes, and binds values to them."""

    def __init__(
        self,
        config: Config,
        counts: np.ndarray,
        dtype: str = "float32",
        count_new_text: Callable[[], np.ndarray] | None = None,
    ) -> None:
        bound = config.train.table_init
        self.config, self.dtype = config, dtype
        table_init = Init(bound) if bound else with_variance(1 / len(counts))
        self.context = Context(counts, Matmul(dtype), table_init, count_new_text)
        self._unbound = Network(config, self.context)
        self.network = network = self._unbound.bind({}, mutable="params").set_up_all()
        self.dense = network.declared()
        # The encoder comes last, since it settles the learning rate of a table that both use.
        self.tables = {table.name: table for table in network.head.tables() + network.encoder.tables()}
        learned: dict[str, Declared | Table] = {**self.dense, **self.tables}
        self.parameters = sum(math.prod(weight.shape) for weight in learned.values())
        self.stream_state, self.carried_state = jax.tree.map(
            lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype),
            jax.eval_shape(lambda: (network.core.zero_state(1), network.zero_state(1))),
        )
        self.start = self.named_state(START_STATE, self.stream_state)
        self.declared = learned | {name: Declared(leaf.shape) for name, leaf in self.start.items()}
        self.shapes = {name: weight.shape for name, weight in self.declared.items()}

    def word_vector_tables(self) -> list[str]:
        """Those with a row for each word, which start as word vectors do."""
        return [name for name, table in self.tables.items() if table.by_word and table.init is self.context.table_init]

    def training_cost(self) -> Cost:
        """Of one batch, forward and backward. A frozen part has no backward pass."""
        config, network = self.config, self.network
        parts = (network.encoder, config.encoder), (network.core, config.core), (network.head, config.head)
        costs = ((part.cost(config.train.batch * config.train.unroll), spec.rate_scale) for part, spec in parts)
        each = [Cost(cost.multiplications * (3 if learns else 1), cost.values) for cost, learns in costs]
        return Cost().plus(*each * len(network.cores()))

    def bind(self, weights: Mapping[str, Array]) -> Network:
        """The network with its dense weights. Tables reach it as looked-up rows."""
        dense = traverse_util.unflatten_dict({name: weights[name] for name in self.dense}, sep="/")
        return self._unbound.bind({"params": dense}).set_up_all()

    @staticmethod
    def named_state(prefix: str, state: State) -> dict[str, Any]:
        """A core's state under the names that it is stored by."""
        return {
            f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}": leaf
            for path, leaf in jax.tree.leaves_with_path(state)
        }

    def state_from(self, prefix: str, arrays: Mapping[str, Any]) -> State:
        """The start state, which is that of the forward core, or else what training carries."""
        like = self.stream_state if prefix == START_STATE else self.carried_state
        leaves = [arrays[name].astype(leaf.dtype) for name, leaf in self.named_state(prefix, like).items()]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def initial_weights(self, seed: int) -> dict[str, Source]:
        """They are the same on any number of devices."""

        def drawn(name: str, weight: Declared | Table) -> Source:
            def pieces(wanted: object) -> Iterator[Piece]:
                rng = np.random.default_rng([seed, *name.encode()])
                for rows in row_blocks(weight.shape):
                    yield Piece(rows, weight.init(rng, (len(rows), *weight.shape[1:]), rows.start))

            return Source(weight.shape, pieces)

        return {name: drawn(name, weight) for name, weight in self.declared.items()}

    def check(self, weights: Mapping[str, Source], origin: str) -> None:
        for name, shape in self.shapes.items():
            if name not in weights or weights[name].shape != shape:
                raise UserError(f"{origin} does not fit its settings: they need {name} of shape {shape}")
