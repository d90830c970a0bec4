import collections
import itertools

import numpy as np
import pytest

import limits_lm
from limits_lm.inference.decoding import Sampler


def test_predictions_are_the_scores_of_those_words(each):
    result = each.predict("the old dogs", 5)
    assert result["logprobs_nats"] == sorted(result["logprobs_nats"], reverse=True)
    assert result["words"][0] in ("see", "sees"), "the grammar's commonest verb"
    assert result["logprobs_nats"] == pytest.approx(
        [each.continuation_logprob("the old dogs", word) for word in result["words"]], abs=1e-4
    )
    completed = each.predict("the old dogs he", complete=True)["words"]
    assert sorted(completed) == ["hear", "hears", "help", "helps"]


def test_greedy_takes_the_top_prediction_each_time(each):
    words = ["the"]
    while (word := each.predict(" ".join(words), 1)["words"][0]) != "</S>":
        words.append(word)
    for options in ({"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}, {"beam": 1}):
        assert each.generate("the", **options) == [" ".join(words)]


@pytest.mark.parametrize("penalty", [0, 1])
def test_a_wide_beam_finds_what_trying_everything_finds(each, penalty):
    endings = [ending for length in range(3) for ending in itertools.product(each.vocabulary.words[3:], repeat=length)]
    sentences = [" ".join(["the dog sees a", *ending]) for ending in endings]
    ranks = [
        -sum(score.token_logprobs_nats[4:]) / (len(ending) + 1) ** penalty
        for score, ending in zip(each.score(sentences), endings, strict=True)
    ]
    found = each.generate("the dog sees a", 3, beam=200, max_words=2, length_penalty=penalty)
    assert found == [sentences[index] for index in np.argsort(ranks)[:3]]


def test_a_beam_gives_whole_sentences_and_as_many_as_were_asked_for(caplog):
    model = limits_lm.load("builtin")
    assert all(len(sentence.split()) > 3 and sentence.endswith(".") for sentence in model.generate(count=3, beam=8))
    with caplog.at_level("INFO", "limits_lm"):
        assert len(set(model.generate(count=3, beam=1))) == 3
    assert "widened to 3" in caplog.text


def test_sampling_is_seeded_and_has_no_unknown_word_unless_asked(each):
    sentences = each.generate(count=60, seed=1)
    assert sentences[:5] == each.generate(count=5, seed=1) != each.generate(count=5, seed=2)
    assert "<" not in " ".join(sentences) and "<UNK>" in " ".join(each.generate(count=60, seed=1, allow_unk=True))


@pytest.mark.parametrize(
    "sampler,expected",
    [
        (Sampler(), [1, 5, 0, 3, 1]),
        (Sampler(temperature=0.5), [1, 25, 0, 9, 1]),
        (Sampler(top_k=2), [0, 5, 0, 3, 0]),
        (Sampler(top_p=0.6), [0, 5, 0, 3, 0]),
    ],
)
def test_sampler_frequencies(sampler, expected):
    rng, logprobs = np.random.default_rng(0), np.array([np.log(0.1), np.log(0.5), -np.inf, np.log(0.3), np.log(0.1)])
    drawn = collections.Counter(sampler.choose(logprobs, rng) for _ in range(4000))
    np.testing.assert_allclose(
        [drawn[word] / 4000 for word in range(5)], np.array(expected) / sum(expected), atol=0.025
    )
