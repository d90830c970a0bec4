"""An encoder, a core and a head, joined."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from flax import traverse_util
from jax import Array

from limits_lm.config import Config
from limits_lm.errors import UserError
from limits_lm.nn.arithmetic import Dropping, Matmul
from limits_lm.nn.cores import Core
from limits_lm.nn.encoders import CharCNN, Encoder, WordTable
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.adaptive import Adaptive
from limits_lm.nn.heads.base import Head
from limits_lm.nn.heads.hierarchical import Hierarchical, HuffmanTree
from limits_lm.nn.heads.softmax import VECTORS, Softmax
from limits_lm.nn.heads.speller import Speller
from limits_lm.nn.noise import Draw
from limits_lm.nn.weights import Declared, Init, Lookup, Part, Table, Weights, with_variance
from limits_lm.text.batches import Batch
from limits_lm.text.spelling import Lexicon
from limits_lm.text.vocabulary import END_ID, START_ID

INPUT_VECTORS = "encoder/vectors"
START_STATE = "start_state"  # what a sentence is scored from: measured in training, not learned


class Network(Part):
    config: Config
    counts: np.ndarray
    tree: HuffmanTree
    matmul: Matmul

    def setup(self) -> None:
        config, words = self.config, len(self.counts)
        table_init = Init(config.train.table_init) if config.train.table_init else with_variance(1 / words)
        self.head = self._head(table_init)
        table = Table(INPUT_VECTORS, (words, config.core.width), table_init)
        if config.encoder.kind == "tied":
            # A head without a vector for each word has nothing to share.
            table = next((shared for shared in self.head.tables() if shared.name == VECTORS), table)
        spelled = config.encoder.kind == "char-cnn"
        self.encoder: Encoder = (
            CharCNN(config.char_cnn, config.core.width, self.matmul) if spelled else WordTable(table)
        )
        self.input_width = table.shape[1]
        self.core = Core(self.input_width, config.core, self.matmul)

    def _head(self, table_init: Init) -> Head:
        head, width = self.config.head, self.config.core.output_width
        match head.kind:
            case "hierarchical":
                return Hierarchical(width, self.tree, table_init, self.matmul)
            case "adaptive":
                return Adaptive(width, len(self.counts), head.cutoffs, table_init, self.matmul)
            case "char-lstm":
                return Speller(width, head.speller_cells, self.matmul)
        return Softmax(self.config, self.counts, table_init, self.matmul)

    def plan(self, batch: Batch, lexicon: Lexicon, noise: Draw | None) -> Feed:
        return {
            "encoder": self.encoder.plan(batch.inputs.ravel(), lexicon),
            "head": self.head.plan_loss(lexicon.ids.take(batch.targets.ravel()), lexicon, noise),
            "mask": batch.mask,
            "resets": batch.inputs == START_ID if self.config.train.reset_state else None,
            "at_boundary": batch.targets[-1] == END_ID,
        }

    def lookups(self, feed: Feed) -> dict[str, Lookup]:
        return self.encoder.lookups(feed["encoder"]) | self.head.lookups(feed["head"])

    def loss(self, feed: Feed, rows: Weights, state: Array, dropping: Dropping | None) -> tuple[Array, Array]:
        """The sum of the batch's losses, and the state to carry on."""
        inputs = self.encoder(feed["encoder"], rows).reshape(*feed["mask"].shape, -1)
        outputs, state = self.core(inputs, state, feed["resets"], dropping)
        losses = self.head.loss(outputs[-1].reshape(feed["mask"].size, -1), feed["head"], rows)
        return (losses * feed["mask"].ravel()).sum(), state


class Blueprint:
    """A network without values: its host-side planning, the names and shapes of its weights, and `bind`."""

    def __init__(self, config: Config, counts: np.ndarray, dtype: str = "float32") -> None:
        self.config = config
        self._unbound = Network(config, counts, HuffmanTree(counts), Matmul(dtype))
        self.network = self._unbound.bind({}, mutable="params").set_up_all()
        self.dense: dict[str, Declared] = traverse_util.flatten_dict(self.network.variables["params"], sep="/")
        self.tables = {table.name: table for table in self.network.encoder.tables() + self.network.head.tables()}
        self._declared: dict[str, Declared | Table] = {**self.dense, **self.tables}
        self.parameters = sum(math.prod(weight.shape) for weight in self._declared.values())
        self._declared[START_STATE] = Declared((self.network.core.state_size,))
        self.shapes = {name: weight.shape for name, weight in self._declared.items()}

    def bind(self, weights: Weights) -> Network:
        """The network with its dense weights. Tables reach it as looked-up rows."""
        dense = traverse_util.unflatten_dict({name: weights[name] for name in self.dense}, sep="/")
        return self._unbound.bind({"params": dense}).set_up_all()

    def initial_weights(self, seed: int) -> Iterator[tuple[str, np.ndarray]]:
        """One at a time, so that the host never holds more than one beside the devices' copies."""
        for name, weight in self._declared.items():
            yield name, weight.init(np.random.default_rng([seed, *name.encode()]), weight.shape)

    def check(self, weights: dict[str, np.ndarray] | Weights, source: str) -> None:
        for name, shape in self.shapes.items():
            if name not in weights or weights[name].shape != shape:
                raise UserError(f"{source} does not fit its settings: they need {name} of shape {shape}")

    def abstract_weights(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in self.shapes.items()}
