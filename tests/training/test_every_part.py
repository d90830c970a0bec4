import numpy as np
import pytest

import limits_lm
from limits_lm.text.corpus import Corpus
from tests.helpers import toy

HEADS = ["full", "importance", "nce", "negative", "cnn", "cnn-corrected", "hierarchical", "adaptive", "char-lstm"]
PARTS = [
    *({"encoder.kind": encoder, "head.kind": head} for encoder in ("word", "char-cnn") for head in HEADS),
    {
        "encoder.kind": "tied",
        "core.projection": False,
        "head.noise": "unigram",
        "train.optimizer": "muon",
        "train.precision": "bfloat16",
    },
    {"encoder.kind": "tied", "core.kind": "gru", "head.kind": "hierarchical", "train.reset_state": True},
    {"encoder.kind": "word", "core.kind": "rnn", "train.shuffle": False},
    {"encoder.kind": "tied+char-cnn", "core.kind": "window", "head.kind": "target", "head.vectors": "table+cnn"},
    {"encoder.kind": "char-cnn", "core.kind": "transformer", "head.kind": "adaptive-importance", "head.samples": 8},
    {"encoder.kind": "tied", "core.kind": "transformer", "head.kind": "infrequent", "train.shuffle": False},
]


@pytest.mark.parametrize("parts", PARTS, ids=lambda parts: "-".join(map(str, parts.values())))
def test_it_learns_survives_a_bundle_is_causal_and_sums_to_one(corpus, tmp_path, parts):
    settings = toy(parts | ({"head.cnn_rate_scale": 0.5} if "cnn" in parts.get("head.kind", "") else {}))
    result = limits_lm.train(corpus, tmp_path / "run", preset="tiny", overrides=settings, steps=400, eval_every=400)
    counts = Corpus(corpus).vocabulary.counts
    shares = counts[counts > 0] / counts.sum()
    assert result["valid_perplexity"] < 0.5 * np.exp(-shares @ np.log(shares)), "half the unigram model's"

    limits_lm.export(tmp_path / "run", tmp_path / "bundle")
    model = limits_lm.load(tmp_path / "bundle")
    (first,), (second,) = model.score(["the old dog sees a cat ."]), model.score(["the old dog likes nobody"])
    np.testing.assert_allclose(first.token_logprobs_nats[:3], second.token_logprobs_nats[:3], atol=1e-5)
    distribution = model.next_logprobs("the old dog")
    assert np.exp(distribution).sum() == pytest.approx(1, abs=1e-4)
    assert distribution[model.vocabulary.index["sees"]] == pytest.approx(first.token_logprobs_nats[3], abs=1e-4)
    assert model.generate("the", temperature=0, max_words=3)[0].startswith("the ")
    if parts.get("head.kind") in ("hierarchical", "adaptive"):
        everything = model.score([f"the {word}" for word in model.vocabulary.words[2:]], unnormalized=True)
        assert sum(np.exp(score.token_logprobs_nats[1]) for score in everything) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "parts",
    [
        {"encoder.kind": "char-cnn", "head.kind": "cnn-corrected", "core.bidirectional": True},
        {"encoder.kind": "word", "core.kind": "gru", "head.kind": "char-lstm"},
        {"encoder.kind": "word", "core.kind": "rnn", "head.kind": "adaptive"},
        {"encoder.kind": "word", "core.kind": "window", "head.kind": "hierarchical"},
        {"encoder.kind": "tied", "core.kind": "transformer", "head.kind": "adaptive-importance", "head.samples": 8},
    ],
    ids=lambda parts: "-".join(map(str, parts.values())),
)
def test_it_trains_and_scores_in_bfloat16(corpus, tmp_path, parts):
    limits_lm.train(
        corpus, tmp_path / "run", preset="tiny", overrides=toy(parts | {"train.precision": "bfloat16"}), steps=2
    )
    exact, rounded = (
        limits_lm.load(tmp_path / "run", precision=precision).next_logprobs("the old dog")
        for precision in ("float32", "bfloat16")
    )
    assert 0 < np.abs(exact - rounded).max() < 0.2
