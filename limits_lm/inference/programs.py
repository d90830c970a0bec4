"""A network's compiled functions for scoring. Each takes the weights first, so it serves any checkpoint."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from limits_lm.nn import devices
from limits_lm.nn.cores.base import State
from limits_lm.nn.feeds import Feed
from limits_lm.nn.heads.base import Output
from limits_lm.nn.model import Blueprint, Network
from limits_lm.nn.owners import Owners
from limits_lm.nn.weights import Weights

_NUMBERS_IN_SLOTS = 1 << 26
_SEQUENCES_A_TRIE = 1024, 512, 256, 128, 64  # the most whose states fit


def _step(network: Network, states: State, vectors: Array) -> tuple[Array, State]:
    outputs, states = network.core(vectors[None], states)
    return jnp.stack(outputs, axis=2)[0], states


def _rows_of(states: State, rows: Array | int) -> State:
    return jax.tree.map(lambda leaf: leaf[rows], states)


def _walk(
    network: Network, slots: State, vectors: Array, parents: Array, place: Array, steps: Array
) -> tuple[State, Array]:
    """Some steps of a trie's schedule, from `place` on. Returns the slots and every layer's outputs."""
    width, ring = parents.shape[1], len(jax.tree.leaves(slots)[0]) - 1

    def step(index: Array, carried: tuple[State, State, Array]) -> tuple[State, State, Array]:
        slots, states, outputs = carried
        layers, states = _step(network, states, vectors[index])
        first = (place + index * width) % ring
        slots = jax.tree.map(lambda old, new: lax.dynamic_update_slice_in_dim(old, new, first, 0), slots, states)
        # The next step's states are read after the write: read before it, they make XLA copy all slots.
        return slots, _rows_of(slots, parents[index + 1]), outputs.at[index].set(layers)

    core = network.config.core
    outputs = jnp.zeros((*parents.shape, core.layers, core.output_width))
    slots, _, outputs = lax.fori_loop(0, steps, step, (slots, _rows_of(slots, parents[0]), outputs))
    return slots, outputs


def _new_slots(ring: int, root: State) -> State:
    return jax.tree.map(lambda leaf: jnp.zeros((ring + 1, *leaf.shape), leaf.dtype).at[ring].set(leaf), root)


def _encode_inputs(network: Network, output: Output, feed: Feed) -> Array:
    return network.encoder(feed, output.owners.rows(output.shares, network.encoder.lookups(feed)))


def _encode_outputs(network: Network, feed: Feed) -> Array:
    encoder = network.head.word_encoder()
    assert encoder is not None
    return encoder(feed, {})


class Programs:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, state = blueprint, sum(leaf.size for leaf in jax.tree.leaves(blueprint.stream_state))
        fitting = (sequences for sequences in _SEQUENCES_A_TRIE if 2 * sequences * state <= _NUMBERS_IN_SLOTS)
        self.sequences = next(fitting, _SEQUENCES_A_TRIE[-1])
        self.ring = 2 * self.sequences  # slots for the states of a trie's nodes; one more holds the state of its roots
        # These need no table, and run on any one device.
        self.encode_outputs, self.step = self._alone(_encode_outputs), self._alone(_step)
        self.walk = self._alone(_walk, donate_argnums=1)
        self.new_slots, self.read_slot = jax.jit(functools.partial(_new_slots, self.ring)), jax.jit(_rows_of)
        # These run where the rows are.
        self.encode_inputs = self._together(_encode_inputs)
        self.log_score = self._together(lambda network, output, *given: network.head.log_score(*given, output))
        self.log_normaliser = self._together(
            lambda network, output, hidden: network.head.log_normaliser(hidden, output)
        )
        self.next_logprobs = self._together(
            lambda network, output, hidden: jax.nn.log_softmax(network.head.all_log_scores(hidden, output))
        )

    def _alone(self, function: Callable[..., Any], **options: Any) -> Any:
        return jax.jit(lambda dense, *arguments: function(self.blueprint.bind(dense), *arguments), **options)

    def _together(self, function: Callable[..., Array]) -> Any:
        """On all devices at once, each with tokens of its own. Every host gets the results of all, end to end.

        With several devices, the arguments have a first axis for those of this host.
        """
        owners = Owners(jax.device_count())

        def on_device(dense: Weights, shares: Weights, constants: Any, arguments: tuple[Any, ...]) -> Array:
            result = function(self.blueprint.bind(dense), Output(shares, constants, owners), *arguments)
            return owners.collect(result).reshape(-1, *result.shape[1:])

        if owners.count > 1:
            return devices.parallel(on_device, in_axes=(None, 0, None, 0), out_axes=None)
        # A call of `pmap` costs more than a small model's word does.
        return jax.jit(lambda dense, shares, *rest: on_device(dense, _rows_of(shares, 0), *rest))
