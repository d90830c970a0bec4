"""One suite for every back end."""

import math

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from tests.helpers import toy_sentences

LINES = ["the old dogs see zebrä .", "zzz yyy the <unk> dog", "", *toy_sentences(5, 11)]


def walk(model, words, state=None, **options):
    state, logprobs = state or model.start(), []
    for word in words:
        logprob, state = model.step(state, word, **options)
        logprobs.append(logprob)
    return logprobs, state


@pytest.mark.parametrize("unknown", [None, "spelled", "class"])
def test_steps_give_the_scores_of_whole_sentences(each, unknown):
    expected = np.concatenate([score.token_logprobs_nats for score in each.score(LINES, unknown=unknown)])
    logprobs, _ = walk(each, [word for line in LINES for word in [*line.split(), "</s>"]], unknown=unknown)
    np.testing.assert_allclose(logprobs, expected, atol=1e-4)


def test_a_batch_is_its_single_steps_and_states_can_be_used_again(each):
    states = [walk(each, line.split()[:length])[1] for line in LINES for length in range(3)]
    words = [word for line in LINES for word in ("dog", "qqq", "</S>")]
    logprobs, after = each.step_batch(iter(states), np.array(words))
    singles = [walk(each, [word, "sees"], state)[0] for state, word in zip(states, words, strict=True)]
    np.testing.assert_allclose(
        np.transpose([logprobs, each.step_batch(after, ["sees"] * len(after))[0]]), singles, atol=1e-4
    )
    assert each.step_batch([], []) == ([], [])
    with pytest.raises(AttributeError):
        states[0].context = None


def test_a_state_gives_the_whole_distribution(each):
    _, state = walk(each, ["the", "zebrä", "dogs"])
    np.testing.assert_allclose(each.next_logprobs(state), each.next_logprobs("the zebrä dogs"), atol=1e-4)
    assert state in {state} and state != each.start()


def test_mistakes_are_refused(each, trigram):
    with pytest.raises(UserError, match="of the model that it is given to"):
        each.step(limits_lm.load(trigram).start(), "the")
    with pytest.raises(UserError, match="one token"):
        each.step(each.start(), "the dog")
    with pytest.raises(UserError, match="1 states, but 2 words"):
        each.step_batch([each.start()], ["the", "dog"])
    with pytest.raises(UserError, match="not one string"):
        each.step_batch([each.start()] * 3, "the")


def test_n_gram_hypotheses_that_end_alike_can_be_merged(trigram):
    model = limits_lm.load(trigram)
    ends = [walk(model, text.split())[1] for text in ("the dog sees a", "the old cat sees a", "the dog likes a")]
    assert ends[0] == ends[1] != ends[2] and len(set(ends)) == 2


@pytest.mark.parametrize("order", [1, 2, 4])
def test_every_order_of_n_gram_model(corpus, tmp_path, order):
    limits_lm.train_ngram(corpus, tmp_path / "model", order=order)
    model, words = limits_lm.load(tmp_path / "model"), LINES[0].split()
    logprobs, state = walk(model, words)
    assert logprobs == pytest.approx(model.score(LINES[:1])[0].token_logprobs_nats[:-1], abs=1e-5)
    after = model.next_logprobs(state)
    assert after == pytest.approx(model.next_logprobs(LINES[0]))
    entropy = model.surprisal([*words, ","])[-1]["entropy_bits"]
    assert entropy == pytest.approx(-(np.exp(after) * after).sum() / math.log(2), abs=1e-4)


def test_steps_agree_with_kenlm(shared):
    kenlm = pytest.importorskip("kenlm")
    path = shared / "oracles/kenlm/order4.arpa"
    line = " ".join([*(path.parent / "train.txt").read_text("utf-8").split()[:60], "unheard-of", "the"])
    expected = [log10 * math.log(10) for log10, _, _ in kenlm.Model(str(path)).full_scores(line)]
    assert walk(limits_lm.load(path), [*line.split(), "</s>"])[0] == pytest.approx(expected, abs=1e-4)
