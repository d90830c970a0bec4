"""The real step and feeds on devices that `vmap` stands in for, and plain optax on dense gradients to hold them to."""

import jax
import numpy as np
import optax

from limits_lm.nn.feeds import Tiers, padded
from limits_lm.nn.owners import AXIS
from limits_lm.storage.pieces import Source
from limits_lm.text.corpus import Split
from limits_lm.training.feeding import Feeder, Text, step_demand, step_feed
from limits_lm.training.step import Step
from tests.nn.random_models import VOCABULARY, looked_up

STREAMS, UNROLL, STEPS = 12, 5, 3
PAPER = {
    "train.optimizer": "adagrad",
    "train.rate": 0.2,
    "train.table_rate": None,
    "train.accumulator": 1.0,
    "train.clip": 0.5,
    "train.unroll": UNROLL,
    "train.shuffle": False,
}


def three_steps_of_text():
    """First two words, then words that all have one owner among 2, 3 or 4 devices, and then any."""
    rng, shape = np.random.default_rng(0), (STREAMS, UNROLL)
    steps = rng.choice([0, 5], shape), 12 * rng.integers(5, size=shape), rng.integers(2, 60, shape)
    steps[0][:, -1] = 12
    ids = np.append(np.concatenate(steps, axis=1).ravel()[:-3], 0).astype(np.int32)  # some streams end early
    return Text(Split(ids, np.flatnonzero(ids == 0) + 1), VOCABULARY.lexicon, VOCABULARY.lexicon)


def feeder_of(blueprint, devices):
    return Feeder(blueprint, three_steps_of_text(), STREAMS, 0, devices, range(devices))


def on_devices(blueprint, weights, devices, tightly=False, steps=STEPS):
    """Every array of a checkpoint after the steps, their losses, and the tier of capacities that each needed."""
    step, feeder = Step(blueprint, STREAMS, devices), feeder_of(blueprint, devices)
    dealings = {name: dealing for name, (dealing, _) in step.layout().items()}
    arrays = step.initial_arrays({name: Source.of(values) for name, values in weights.items()})
    shares = {}
    for name, dealing in dealings.items():
        source = Source.of(arrays[name].whole().ravel()) if dealing.flattened else arrays[name]
        shares[name] = np.stack(source.take(list(map(dealing.rows, range(devices))), dealing.share_shape[0]))
    plans = [feeder.plan(number) for number in range(steps)]
    tiers = Tiers([step_demand(plans[0])])
    needed, losses = [tiers.fitting(step_demand(plan)) for plan in plans], []
    run = jax.jit(jax.vmap(step, axis_name=AXIS))
    for number, plan in enumerate(plans):
        capacities = tiers.capacities(needed[number] if tightly else max(needed))
        shares, report = run(shares, step_feed(plan, capacities, number, 1.0, [0]))
        losses.append(float(report.nats[0]))
    whole = {}
    for name, dealing in dealings.items():
        whole[name] = np.zeros(dealing.shape, np.float32)
        for device, share in enumerate(np.asarray(shares[name])):
            rows = dealing.rows(device)
            (whole[name].reshape(-1) if dealing.flattened else whole[name])[rows] = share[: len(rows)]
    return whole, losses, needed


def with_optax(blueprint, weights, optimizer_of, clipped="core/"):
    """The weights after the steps, and their losses. `optimizer_of` gives each weight's optimiser by its name."""
    network, feeder = blueprint.network, feeder_of(blueprint, 1)
    weights = {name: values for name, values in weights.items() if not name.startswith("start_state")}
    oracle = optax.multi_transform({name: optimizer_of(name) for name in weights}, {name: name for name in weights})

    @jax.jit
    def step(weights, state, carry, feed):
        def loss(weights):
            return blueprint.bind(weights).loss(feed, looked_up(weights, network.lookups(feed)), carry)

        (nats, carry), gradients = jax.value_and_grad(loss, has_aux=True)(weights)
        # The paper's code averages over streams, and then multiplies the input table's gradient by their number.
        gradients = {name: value / (1 if name == "encoder/vectors" else STREAMS) for name, value in gradients.items()}
        limited = {name: gradients[name] for name in blueprint.dense if name.startswith(clipped)}
        gradients |= optax.clip_by_global_norm(0.5).update(limited, None)[0]
        updates, state = oracle.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, carry, nats, optax.tree.norm(limited)

    state, carry, losses = oracle.init(weights), network.core.zero_state(STREAMS), []
    for number in range(STEPS):
        feed = padded(feeder.plan(number)[0].batches[0][0])
        weights, state, carry, nats, norm = step(weights, state, carry, feed)
        assert norm > 0.5, "the clip must act"
        losses.append(float(nats))
    return weights, losses
