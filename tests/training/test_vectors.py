import collections
import itertools
import random

import jax
import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.text.corpus import Corpus, Split
from limits_lm.training.vectors import cooccurrence, word2vec
from limits_lm.training.vectors.windows import Windows
from tests.helpers import cli

TOPICS = [[f"{topic}{number}" for number in range(8)] for topic in ("café", "fox", "ship", "tax")]


def read_in_gensim(path):
    return pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format(path)


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    """Each sentence has words of one topic, and `the`."""
    folder, rng = tmp_path_factory.mktemp("topics"), random.Random(0)
    lines = [" ".join(rng.choices([*rng.choice(TOPICS), "the"], k=rng.randrange(1, 12))) for _ in range(1500)]
    (folder / "text.txt").write_text("\n".join([*lines, "a rare word"]), "utf-8")
    limits_lm.prepare(folder / "text.txt", folder / "data", hold_out=0)
    return folder / "data"


def windows_of(data, subsample=0.0):
    corpus = Corpus(data)
    return Windows(corpus.splits["train"], corpus.vocabulary.counts[3:], 3, subsample)


def contexts(sentences, place):
    """For each size of window that word2vec may draw, the places that it holds."""
    for size in (1, 2, 3):
        near = range(max(0, place - size), min(len(sentences), place + size + 1))
        yield [other for other in near if other != place and sentences[other] == sentences[place] >= 0]


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize("negatives", [0, 4])
def test_the_loss_and_its_gradient_are_those_of_word2vec_pair_by_pair(topics, cbow, negatives):
    model, rng = word2vec.Word2Vec(windows_of(topics), cbow, negatives), np.random.default_rng(0)
    words = rng.integers(33, size=(2, model.block), dtype=np.int32)
    sentences = np.sort(rng.integers(-1, 6, size=words.shape, dtype=np.int32))
    blocks, tables = model.blocks(words, sentences, rng), rng.normal(0, 0.5, (2, 33, 5))

    def decisions(block, word):
        if negatives:
            return [(word, 1, 1), *((noise, -1, negatives / 16) for noise in blocks.outputs_GxO[block, -16:])]
        parents, turns = model.tree.links
        path = itertools.accumulate(itertools.repeat(0), lambda point, _: parents[point], initial=word)
        return [
            (parents[point] - 33, turns[point], 1)
            for point in itertools.takewhile(model.tree.root.__ne__, map(int, path))
        ]

    def exact(inputs, outputs):
        total = 0
        for block, place in np.ndindex(words.shape):
            chances = collections.Counter(itertools.chain(*contexts(sentences[block], place)))
            queries = [(inputs[words[block, other]], count / 3) for other, count in chances.items()]
            if cbow and queries:
                queries = [(np.average([query for query, _ in queries], 0, list(chances.values())), 1)]
            for (query, chance), (row, sign, times) in itertools.product(
                queries, decisions(block, words[block, place])
            ):
                total += chance * times * np.logaddexp(0, -sign * query @ outputs[row])
        return total

    value, gradient = jax.jit(jax.value_and_grad(lambda t: model.loss(t[0][words], t[1][blocks.outputs_GxO], blocks)))(
        tables
    )
    step = 1e-6 * rng.normal(size=tables.shape)
    assert value == pytest.approx(exact(*tables), rel=1e-5)
    assert np.vdot(gradient, step) == pytest.approx((exact(*tables + step) - exact(*tables - step)) / 2, rel=1e-3)


def test_the_svd_is_that_of_the_weighted_matrix(topics):
    corpus, counts = Corpus(topics), np.zeros((33, 33))
    for sentence in itertools.chain.from_iterable(corpus.sentences("train")):
        ids = [id - 3 for id in corpus.vocabulary.lookup(sentence) if id >= 3]
        for place, word in enumerate(ids):
            for other in itertools.chain(*contexts([0] * len(ids), place)):
                counts[word, ids[other]] += 1 / 3
    smoothed = counts.sum(0) ** 0.75 / (counts.sum(0) ** 0.75).sum()
    left, singular, _ = np.linalg.svd(np.log(np.maximum(1, counts / counts.sum(1)[:, None] / smoothed)))
    vectors = cooccurrence.svd_vectors(windows_of(topics), 4, np.random.default_rng(0))
    np.testing.assert_allclose(vectors @ vectors.T, left[:, :4] * singular[:4] @ left[:, :4].T, atol=1e-3)


def test_frequent_words_are_thinned_out_by_word2vecs_formula():
    ids = np.tile(np.array([3] * 97 + [4, 9, 0], np.int32), 1000)
    windows = Windows(Split(ids, np.flatnonzero(ids == 0) + 1), np.array([97_000, 1000]), 3, 0.01)
    ((words, _),) = windows.stretches(np.random.default_rng(0))
    assert np.bincount(words) == pytest.approx([(np.sqrt(97_000 / 980) + 1) * 980, 1000], rel=0.03)


@pytest.mark.parametrize("options", [{}, {"method": "cbow", "hierarchical": True}, {"method": "svd"}], ids=str)
def test_words_of_one_topic_are_neighbours_in_gensim(topics, tmp_path, options):
    result = limits_lm.train_vectors(topics, tmp_path / "out", width=4, subsample=0, **options)
    vectors = read_in_gensim(tmp_path / "out")
    assert result == {"words": 33, "width": 4} and vectors.vectors.shape == (33, 4)
    for first, *others in TOPICS:
        assert {word for word, _ in vectors.most_similar(first, topn=7)} == set(others)


def test_the_command_is_seeded_and_matches_python(topics, tmp_path):
    cli("vectors", "--data", topics, "--method", "cbow", "--epochs", 1, "--seed", 3, "--out", tmp_path / "command")
    limits_lm.train_vectors(topics, tmp_path / "python", method="cbow", epochs=1, seed=3)
    command, python = (read_in_gensim(tmp_path / name).vectors for name in ("command", "python"))
    np.testing.assert_allclose(command, python, atol=1e-4)


@pytest.mark.parametrize(
    "options,cause",
    [
        ({"method": "glove"}, "unknown method"),
        ({"method": "svd"}, "below the corpus's 33 words"),
        ({"method": "svd", "epochs": 2}, "not for svd"),
        ({"hierarchical": True, "negatives": 3}, "draws no noise"),
        ({"window": 51}, "at most 50"),
        ({"width": 0}, "at least 1"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(topics, tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        limits_lm.train_vectors(topics, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_a_models_own_vectors_reach_gensim_exactly(run, model, trigram, tmp_path):
    cli("export", run, "--format", "word2vec", "--out", tmp_path / "out")
    vectors = read_in_gensim(tmp_path / "out")
    assert vectors.index_to_key == model.vocabulary.words
    np.testing.assert_allclose(vectors[["<S>", "café"]], model.embed(["café"])[0]["word_vectors"], atol=1e-6)
    with pytest.raises(UserError, match="needs a neural model"):
        limits_lm.export_word2vec(trigram, tmp_path / "none")
