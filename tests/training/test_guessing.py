"""The first guess at the word vectors."""

import collections

import numpy as np
import pytest

import limits_lm
from limits_lm.nn.config import config_from
from limits_lm.nn.model import Blueprint
from limits_lm.text.corpus import Corpus
from limits_lm.text.vocabulary import SPECIALS, Vocabulary
from limits_lm.training import guessing
from limits_lm.training.feeding import Text
from tests.helpers import TOY, last_arrays, toy


def text_of(corpus):
    return Text(corpus.splits["train"], corpus.lexicon, corpus.lexicon)


@pytest.mark.parametrize("offset", [-2, -1, 1, 2])
def test_contexts_are_counted_at_their_offset_among_the_commonest_words(corpus, texts, monkeypatch, offset):
    monkeypatch.setattr(guessing, "_CONTEXT_WORDS", 20)
    corpus = Corpus(corpus)
    tokens = (texts / "train.txt").read_text("utf-8").replace("\n", " </S> ").split()
    ids = [corpus.vocabulary.index.get(token, 2) for token in tokens]
    pairs = ((own, ids[place + offset]) for place, own in enumerate(ids) if 0 <= place + offset < len(ids))
    counted = guessing.context_counts(text_of(corpus), len(corpus.vocabulary), offset).todok()
    assert dict(counted.items()) == collections.Counter(pair for pair in pairs if pair[1] < 20)


def test_words_that_share_their_contexts_are_neighbours(corpus):
    corpus = Corpus(corpus)
    vectors = guessing.by_contexts(text_of(corpus), len(corpus.vocabulary), 8, np.random.default_rng(0))
    kinds = [("dogs", "cats", "birds"), ("sees", "likes", "follows"), ("see", "like", "follow"), ("old", "red")]
    vector = {word: vectors[corpus.vocabulary.index[word]] for kind in kinds for word in kind}
    for word, *_ in kinds:
        nearest = sorted(vector, key=lambda other: np.linalg.norm(vector[other] - vector[word]))[1]
        assert any({word, nearest} <= set(kind) for kind in kinds), (word, nearest)


def test_a_rare_word_follows_its_ending_and_a_common_one_its_own_contexts():
    verbs, adverbs = ([start + ending for start in "bcdfghjk"] for ending in ("ing", "ly"))
    words = [*SPECIALS, *verbs, *adverbs, "zooming", "sing"]
    verb, adverb = np.eye(2, dtype=np.float32)
    vectors = np.array([0 * verb] * 3 + [verb] * 8 + [adverb] * 8 + [adverb, adverb])  # the last two look like adverbs
    *_, rare, common = guessing.drawn_to_spellings(vectors, Vocabulary(words, [0] * 3 + [9000] * 16 + [2, 9000]))
    np.testing.assert_allclose(rare, verb, atol=0.2)  # "sing" is one of nine with that ending
    np.testing.assert_allclose(common, adverb, atol=0.03)


def test_a_short_run_gains_by_the_guess(corpus, tmp_path):
    def perplexity(length):
        settings = toy({"encoder.kind": "word", "train.table_guess": length})
        return limits_lm.train(corpus, tmp_path / str(length), preset="tiny", overrides=settings, steps=12)[
            "valid_perplexity"
        ]

    assert perplexity(4) < 0.9 * perplexity(0)


@pytest.mark.parametrize("width", [4, 200])
def test_every_table_of_word_vectors_gets_it_at_any_width_and_nothing_else_does(corpus, width):
    corpus, config = (
        Corpus(corpus),
        config_from(TOY, {"encoder.kind": "word", "core.width": width, "train.table_guess": 3}),
    )
    blueprint = Blueprint(config, corpus.vocabulary.counts)
    random = blueprint.initial_weights(0)
    guessed = guessing.with_guesses(random, blueprint, text_of(corpus), corpus.vocabulary, seed=0)
    added = {name: guessed[name].whole() - random[name].whole() for name in random}
    assert {name for name, values in added.items() if values.any()} == {"encoder/vectors", "head/vectors"}
    np.testing.assert_allclose(added["encoder/vectors"], added["head/vectors"], atol=1e-6)
    assert 2 < np.linalg.norm(added["head/vectors"][corpus.vocabulary.index["the"]]) < 4.5


def test_a_table_that_fine_tuning_adds_is_guessed_for_the_words_of_both_texts(corpus, tmp_path):
    settings = toy({"encoder.kind": "char-cnn", "head.kind": "cnn"})
    limits_lm.train(corpus, tmp_path / "run", preset="tiny", overrides=settings, steps=1)
    (tmp_path / "new.txt").write_text("the zebra sees a yak .\nthe yak sees a zebra .\n" * 300)
    limits_lm.prepare(tmp_path / "new.txt", tmp_path / "new", hold_out=0, raw=False)
    changes = {"head.vectors": "table", "train.table_guess": 3, "train.table_init": 1e-6, "train.table_rate": 1e-12}
    limits_lm.train(tmp_path / "new", tmp_path / "tuned", init_from=tmp_path / "run", overrides=changes, steps=1)
    vectors, index = last_arrays(tmp_path / "tuned")["weights/head/vectors"], Vocabulary.load(tmp_path / "tuned").index
    zebra, yak, sees = (vectors[index[word]] for word in ("zebra", "yak", "sees"))
    assert np.linalg.norm(zebra - yak) < 0.1 * np.linalg.norm(zebra - sees)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("text", ["a", "a a a a a a", "a b\nb a\n" * 9])
def test_the_smallest_corpora_get_a_finite_guess(tmp_path, text):
    (tmp_path / "text.txt").write_text(text)
    limits_lm.prepare(tmp_path / "text.txt", tmp_path / "data", min_count=1, hold_out=0)
    corpus = Corpus(tmp_path / "data")
    vectors = guessing.by_contexts(text_of(corpus), len(corpus.vocabulary), 128, np.random.default_rng(0))
    assert np.isfinite(guessing.drawn_to_spellings(vectors, corpus.vocabulary)).all()
