"""The Transformer core against one that is written in NumPy, a word at a time, with complex numbers and no cache."""

import jax
import numpy as np
import pytest

from limits_lm import UserError
from tests import reference
from tests.nn.random_models import VOCABULARY, model_of, random_weights

SETTINGS = {"core.kind": "transformer", "core.memory": 5, "core.heads": 2, "encoder.kind": "word", "head.kind": "full"}


def layer(weights, inputs, first, last):
    def norm(name, x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True)) * weights[f"{name}/gain"]

    def linear(name, x):
        return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    def turned(vector, position):
        return (vector[:4] + 1j * vector[4:]) * np.exp(1j * position / 1000 ** (np.arange(4) / 4))

    x = norm("input_norm", inputs) if first else inputs
    queries, keys, values = np.moveaxis(
        linear("queries_keys_values", norm("attention_norm", x)).reshape(-1, 3, 2, 8), 1, 0
    )
    attended = np.zeros_like(queries)
    for time, head in np.ndindex(len(x), 2):
        seen = range(max(0, time - 5), time + 1)
        logits = [np.vdot(turned(queries[time, head], time), turned(keys[other, head], other)).real for other in seen]
        attended[time, head] = np.exp(reference.log_softmax(np.array(logits) / 8**0.5)) @ values[seen, head]
    x = x + linear("attention_out", attended.reshape(x.shape))
    wide = linear("widen", norm("feed_forward_norm", x))
    x = x + linear("narrow", wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))))
    return 0.3 * norm("output_norm", x) if last else x


def expected_outputs(weights, inputs):
    for depth in range(2):
        own = {name.removeprefix(f"core/layers_{depth}/"): values.astype(float) for name, values in weights.items()}
        inputs = layer(own, inputs, depth == 0, depth == 1)
    return inputs


def test_steps_of_any_length_give_the_outputs_of_whole_sentences():
    blueprint, weights = random_weights(SETTINGS)
    core, inputs = blueprint.bind(weights).core, np.random.default_rng(0).normal(size=(20, 2, 16)).astype(np.float32)
    resets, state, outputs = np.zeros((20, 2), bool), core.zero_state(2), []
    resets[[9, 11], 1] = True
    for cut in (slice(0, 3), slice(3, 10), slice(10, 13), slice(13, 20)):
        layers, state = jax.jit(core.__call__)(inputs[cut], state, resets[cut])
        outputs.append(layers[-1])
    for stream, cuts in enumerate([[], [9, 11]]):
        expected = [expected_outputs(weights, sentence) for sentence in np.split(inputs[:, stream], cuts)]
        np.testing.assert_allclose(np.concatenate(outputs)[:, stream], np.concatenate(expected), atol=1e-4)


def test_scores_steps_and_a_carried_text_agree_with_the_reference():
    blueprint, weights = random_weights(SETTINGS | {"train.shuffle": False})
    model = model_of(blueprint, weights | {name: 0 * weights[name] for name in blueprint.start})

    def expected(ids):
        inputs = np.where(np.roll(ids, 1) == 0, 1, np.roll(ids, 1))
        logits = expected_outputs(weights, weights["encoder/vectors"][inputs]) @ weights["head/vectors"].T
        return [reference.log_softmax(row + weights["head/bias"])[id] for row, id in zip(logits, ids, strict=True)]

    ids = [*range(11, 23), 0]
    line, state, stepped = " ".join(VOCABULARY.words[11:23]), model.start(), []
    for id in ids:
        logprob, state = model.step(state, VOCABULARY.words[id])
        stepped.append(logprob)
    assert model.score([line], raw=False)[0].token_logprobs_nats == pytest.approx(expected(ids), abs=1e-4)
    assert stepped == pytest.approx(expected(ids), abs=1e-4)
    carried = model.evaluate([line] * 3, raw=False, carry_state=True)["perplexity"]
    assert carried == pytest.approx(np.exp(-np.mean(expected(ids * 3))), rel=1e-4)


def test_heads_must_divide_the_width():
    with pytest.raises(UserError, match=r"multiple of twice core\.heads=3"):
        random_weights(SETTINGS | {"core.heads": 3})
