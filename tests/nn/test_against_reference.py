import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from limits_lm.nn.arithmetic import Dropping, Matmul, blocked_log_sum_exp, dropout, in_pieces
from limits_lm.nn.feeds import Tiers, demand, padded
from limits_lm.nn.model import Blueprint
from limits_lm.text.spelling import Lexicon
from tests import reference
from tests.nn.random_models import VOCABULARY, WORDS, looked_up, random_model, random_weights

SENTENCES = [f"the café {WORDS[5]} unheard-of {WORDS[40]}", "", f"the café {WORDS[6]} {WORDS[7]}"]
AS_GIVEN = {"raw": False, "unknown": "class"}
CORES = [
    {},
    {"core.layers": 2, "core.peepholes": True, "core.cell_clip": 0.5, "core.projection_clip": 0.2},
    {"core.projection": False},
    {"core.kind": "gru", "core.layers": 2},
    {"core.kind": "rnn"},
    {"core.kind": "window", "core.layers": 2, "core.window": 3},
]
HEADS = ["full", "importance", "nce", "cnn", "cnn-corrected", "hierarchical", "adaptive", "char-lstm"]
VECTORS, OBJECTIVES = ["table", "cnn", "cnn-corrected"], ["full", "importance", "nce", "negative"]


def flat(scores):
    return np.concatenate([score.token_logprobs_nats for score in scores])


@pytest.mark.parametrize(
    "settings",
    [
        *CORES,
        *({"encoder.kind": kind} for kind in ("char-cnn", "tied", "tied+char-cnn")),
        *({"head.kind": kind} for kind in HEADS[2:]),
        {"encoder.kind": "tied+char-cnn", "head.vectors": "table+cnn"},
    ],
    ids=str,
)
def test_scores_equal_the_reference(settings):
    model, config, weights = random_model(settings)
    for normalize in (True, False):
        expected = reference.token_logprobs(config, weights, VOCABULARY, SENTENCES, normalize=normalize)
        np.testing.assert_allclose(
            flat(model.score(SENTENCES, unnormalized=not normalize, **AS_GIVEN)), expected, atol=2e-4
        )
    carried = reference.token_logprobs(config, weights, VOCABULARY, SENTENCES[::2], carry_state=True)
    assert np.log(model.evaluate(SENTENCES, carry_state=True, raw=False)["perplexity"]) == pytest.approx(
        -carried.mean(), abs=1e-4
    )


def assert_gradient_matches(function, exact, weights):
    """Each weight's gradient, along a random direction, against central differences of the float64 reference."""
    value, gradients = jax.jit(jax.value_and_grad(function))(weights)
    weights, rng = {name: np.float64(array) for name, array in weights.items()}, np.random.default_rng(1)
    assert value == pytest.approx(exact(weights), rel=1e-4, abs=1e-4)
    for name, array in weights.items():
        step = 1e-6 * rng.normal(size=array.shape)
        slope = (exact(weights | {name: array + step}) - exact(weights | {name: array - step})) / 2
        assert np.vdot(gradients[name], step) == pytest.approx(slope, rel=2e-3, abs=1e-10), name


@pytest.mark.parametrize("settings", CORES, ids=str)
def test_core_gradients_with_resets(settings):
    blueprint, weights = random_weights(settings)
    rng, config = np.random.default_rng(2), blueprint.config.core
    resets, probe = rng.random((5, 3)) < 0.25, rng.normal(size=(5, 3, config.output_width))
    own = {name: value for name, value in weights.items() if name.startswith("core/")}
    own |= {
        "x": np.float32(rng.normal(size=(5, 3, 16))),
        "state": np.float32(rng.normal(size=(3, len(reference.start_state(weights))))),
    }

    def ours(w):
        state = jax.vmap(ravel_pytree(blueprint.state_from("start_state", weights))[1])(w["state"])
        outputs, state = blueprint.bind(weights | w).core(w["x"], state, resets)
        return (outputs[-1] * probe).sum() + ravel_pytree(state)[0].sum()

    def exact(w):
        total = 0
        for stream, state in enumerate(w["state"]):
            for time in range(5):
                output, state = reference.core(config, w, w["x"][time, stream], state * ~resets[time, stream])
                total += output @ probe[time, stream]
            total += state.sum()
        return total

    assert_gradient_matches(ours, exact, own)


@pytest.mark.parametrize(
    "words",
    [
        ["<S>", "a", "the", "a", *("z" * length for length in (3, 4, 6, 7, 9, 10, 15, 16, 43, 44, 45, 47, 60)), "the"],
        [f"{number:02}" + "é" * 23 for number in range(24)],
    ],
    ids=["every length", "all distinct and 48 bytes"],
)
@pytest.mark.parametrize("tight", [False, True])  # spare rows are all padding, and would hide a word left out too soon
def test_grouped_encoder_equals_the_plain_one_even_past_its_usual_capacity(words, tight):
    blueprint, weights = random_weights({"encoder.kind": "char-cnn", "char_cnn.filters": [[1, 4], [2, 4], [7, 8]]})
    distinct = list(dict.fromkeys(words))
    lexicon, encoder = Lexicon(distinct, np.zeros(len(distinct))), blueprint.network.encoder
    plan = encoder.plan(np.array([distinct.index(word) for word in words]), lexicon)
    tiers = Tiers([demand(encoder.plan(np.arange(2), VOCABULARY.lexicon))])
    tier = tiers.fitting(demand(plan))
    assert tier > 0
    feed = padded(plan, demand(plan) if tight else tiers.capacities(tier))
    probe = np.random.default_rng(3).normal(size=(len(words), 16))
    assert_gradient_matches(
        lambda w: (blueprint.bind(weights | w).encoder(feed, {}) * probe).sum(),
        lambda w: (
            np.array([reference.char_cnn(reference.under(w, "encoder/"), word) for word in words]) * probe
        ).sum(),
        {name: value for name, value in weights.items() if name.startswith("encoder/")},
    )


@pytest.mark.parametrize("word", ["ёжик", "Ωμέγα", "naïve", "नमस्ते", "x" * 47 + "яя"])
def test_in_letters_a_word_is_read_as_an_ascii_word_of_the_same_pattern(word):
    """The letters' vectors are copied to the places of ASCII letters, for the reference, which reads bytes."""
    settings = {"encoder.kind": "char-cnn", "char_cnn.symbols": "letters"}
    blueprint, weights = random_weights(settings)
    lexicon, stand_in = Lexicon([word], np.zeros(1)), {letter: chr(65 + at) for at, letter in enumerate(set(word))}
    ours = blueprint.bind(weights).encoder(padded(blueprint.network.encoder.plan(np.arange(1), lexicon)), {})
    own = reference.under(weights, "encoder/")
    for letter, plain in stand_in.items():
        own["symbols"][ord(plain)] = weights["encoder/symbols"][
            ord(letter) if letter < "\x80" else 128 + ord(letter) % 127
        ]
    np.testing.assert_allclose(ours[0], reference.char_cnn(own, "".join(map(stand_in.get, word))), atol=1e-4)


def test_in_letters_an_alphabet_has_no_two_alike_and_chinese_keeps_its_bytes():
    for alphabet in ("абвгдеёжзийклмнопрстуфхцчшщъыьэюя", "αβγδεζηθικλμνξοπρστυφχψω", "äöüéèêçñ"):
        letters = [*alphabet, *alphabet.upper(), *"az09"]
        assert len({row.tobytes() for row in Lexicon(letters, None).in_letters.spellings}) == len(letters)
    chinese = Lexicon(["语言", "</S>"], None)
    np.testing.assert_array_equal(chinese.in_letters.spellings, chinese.spellings)


LOSSES = [
    *((vectors, objective, 0) for vectors in VECTORS for objective in OBJECTIVES),
    *((None, kind, 0) for kind in ("hierarchical", "adaptive", "char-lstm")),
    ("table+cnn", "importance", 0),
    ("table", "full", 0.3),
    ("table", "importance", 0.3),
]


@pytest.mark.parametrize("vectors,kind,penalty", LOSSES)
def test_training_losses(vectors, kind, penalty):
    settings = {"head.vectors": vectors, "head.objective": kind} if vectors else {"head.kind": kind}
    blueprint, weights = random_weights(settings | {"head.self_normalization": penalty})
    head, rng, size = blueprint.network.head, np.random.default_rng(4), len(VOCABULARY)
    hidden, targets, noise = np.float32(rng.normal(size=(6, 16))), np.int32([0, 3, 3, 8, 25, 59]), head.draw(rng, None)
    feed = padded(head.plan_loss(targets, VOCABULARY.lexicon, noise))
    losses = jax.jit(lambda w: blueprint.bind(w).head.loss(hidden, feed, looked_up(w, head.lookups(feed))))(weights)

    all_scores = reference.head(blueprint.config.head, weights, VOCABULARY)
    for loss, scores, target in zip(losses, map(all_scores, hidden), targets, strict=True):
        if noise is None:
            total = np.logaddexp.reduce(scores)
            expected = -scores[target] + (total if kind == "full" else 0) + penalty * total**2
        else:
            assert len(set(noise.ids)) == 24 and {0, 3} <= set(noise.ids), "some noise must hit a target"
            chance = np.log((np.arange(size) + 2) / (np.arange(size) + 1)) / np.log(size + 1)
            logits = scores if kind == "negative" else scores - np.log(1 - (1 - chance) ** noise.tries)
            others = logits[[word for word in noise.ids if word != target]]
            if kind in ("nce", "negative"):
                expected = -np.log(reference.sigmoid(logits[target])) - np.log(reference.sigmoid(-others)).sum()
            else:
                expected = -reference.log_softmax(np.append(logits[target], others))[0]
                expected += penalty * np.logaddexp.reduce(np.append(scores[target], others)) ** 2
        assert loss == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("noise", ["log-uniform", "unigram"])
def test_noise_words_turn_up_as_often_as_their_expected_counts_say(noise):
    sampler = random_weights({"head.noise": noise})[0].network.head.sampler
    rng, everything = np.random.default_rng(5), np.arange(len(VOCABULARY))
    draws = [sampler.draw(rng, None) for _ in range(3000)]
    seen = np.bincount(np.concatenate([draw.ids for draw in draws]), minlength=len(everything)) / len(draws)
    np.testing.assert_allclose(
        seen,
        np.mean([np.exp(sampler.log_expected_counts(everything, draw.tries)) for draw in draws], axis=0),
        atol=0.035,
    )
    assert np.exp(sampler.log_expected_counts(everything, sampler.usual_tries())).sum() == pytest.approx(24, abs=0.01)


def test_blocked_sum_counts_each_word_once():
    hidden, vectors, bias = (
        np.float32(np.random.default_rng(6).normal(0, 3, shape)) for shape in ((600, 4), (1300, 4), 1300)
    )
    expected = np.logaddexp.reduce(np.float64(hidden) @ vectors.T + bias, axis=1)
    np.testing.assert_allclose(
        blocked_log_sum_exp(Matmul(), hidden, jax.numpy.array(vectors), jax.numpy.array(bias)), expected, rtol=1e-5
    )


def test_large_logits_are_made_in_pieces():
    sizes = []
    doubled = in_pieces(lambda piece: sizes.append(len(piece)) or 2 * piece, 793_471, jax.numpy.arange(2560.0))
    assert max(sizes) <= 84
    np.testing.assert_array_equal(doubled, 2 * np.arange(2560))


def test_dropout_is_unbiased_and_independent_between_sites_and_streams():
    seeds = np.random.default_rng(7).integers(2**32, size=16, dtype=np.uint32)
    first, second = (
        np.asarray(dropout(np.ones((20, 16, 256)), Dropping(np.float32(0.25), seeds), site)) for site in (0, 1)
    )
    assert first.mean() == pytest.approx(1, abs=0.01) and (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    for one, other in ((first, second), (first[:, 1:], first[:, :-1]), (first[1:], first[:-1])):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.02


def test_bfloat16_gradients_point_the_same_way():
    blueprint, weights = random_weights({"core.peepholes": True})
    x, state = np.float32(np.random.default_rng(8).normal(size=(6, 4, 16))), blueprint.network.core.zero_state(4)

    def gradient(dtype):
        bind = Blueprint(blueprint.config, VOCABULARY.counts, dtype).bind
        found = jax.grad(lambda w: (bind(w).core(x, state)[0][-1] ** 2).sum())(weights)
        assert {array.dtype for array in found.values()} == {np.dtype("float32")}
        return np.concatenate([array.ravel() for array in found.values()])

    exact, rounded = gradient("float32"), gradient("bfloat16")
    assert 0 < np.linalg.norm(exact - rounded) / np.linalg.norm(exact) < 0.03
