import collections
import gzip
import itertools
import json
import math
import random

import numpy as np
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.inference import unknown_words
from limits_lm.inference.unknown_words import SpellingModel
from tests.helpers import toy_sentences

SENTENCE = "the dog sees zebrä <unk> ."


def reference_spelling(words):
    """Interpolated Witten-Bell on bytes, written with dictionaries. It gives P(byte | the word's bytes so far)."""
    following = collections.defaultdict(collections.Counter)
    for word in words:
        spelled = f"\n{word}\n".encode()
        for place in range(1, len(spelled)):
            for length in range(min(place, 4) + 1):
                following[spelled[place - length : place]][spelled[place]] += 1

    def probability(before, byte):
        before, result = b"\n" + before, 1 / 256
        for length in range(min(len(before), 4) + 1):
            counts = following[before[len(before) - length :]]
            if length and counts.total() < unknown_words._TIMES_SEEN:
                break
            result = (counts[byte] + 3 * len(counts) * result) / (counts.total() + 3 * len(counts))
        return result

    return probability


def test_spellings_match_a_plain_reference_that_is_normalised():
    words = limits_lm.load("builtin").vocabulary.words[3::3]
    probability, spelling = reference_spelling(words), SpellingModel(words)
    asked = ["nationalisations", "Zoë", "a", "1,000th", "中文", "qqq"]
    expected = [
        sum(math.log(probability(spelled[:place], byte)) for place, byte in enumerate(spelled))
        for spelled in (f"{word}\n".encode() for word in asked)
    ]
    assert spelling.logprobs(asked) == pytest.approx(expected, abs=1e-4)
    assert list(map(spelling.logprob, asked)) == pytest.approx(expected, abs=1e-4)
    for before in (b"", b"nat", b"\xff"):
        assert sum(probability(before, byte) for byte in range(256)) == pytest.approx(1)


def test_all_spellings_share_a_probability_of_one():
    every = ["".join(letters) for length in range(14) for letters in itertools.product("ab", repeat=length)]
    spelling = SpellingModel(random.Random(0).choices(every[1:15], k=10_000))
    assert 0.995 < np.exp(spelling.logprobs(every)).sum() <= 1
    assert SpellingModel([]).logprob("ab") == pytest.approx(3 * -math.log(256))


def test_an_unknown_word_pays_for_its_spelling_wherever_it_is_scored(each):
    spelled, whole = (each.score([SENTENCE], unknown=choice)[0] for choice in ("spelled", "class"))
    cost = each.scorer.spelling.logprob("zebrä")
    assert np.subtract(spelled.token_logprobs_nats, whole.token_logprobs_nats) == pytest.approx(
        [0, 0, 0, cost, 0, 0, 0]
    )
    assert spelled.oov == whole.oov == 2
    for choice, score in (("spelled", spelled), ("class", whole)):
        expected = pytest.approx(score.token_logprobs_nats[3], abs=1e-4)
        assert each.continuation_logprob("the dog sees", "zebrä", unknown=choice) == expected
        assert each.candidate_logprobs("the dog sees", ["a", "zebrä"], unknown=choice)[1] == expected
        assert -each.surprisal(SENTENCE.split(), unknown=choice)[3]["surprisal_bits"] * math.log(2) == expected
        assert next(each.score_documents([SENTENCE], unknown=choice))["logprob_nats"] == pytest.approx(
            score.logprob_nats
        )
    with pytest.raises(UserError, match="'spelled' or 'class'"):
        each.score([SENTENCE], unknown="spelt")


def test_only_what_came_from_arpa_files_defaults_to_the_class(models, tmp_path):
    limits_lm.export(models["arpa"], tmp_path / "exported")
    limits_lm.ensemble([models["arpa"], tmp_path / "exported"], tmp_path / "two")
    limits_lm.ensemble([models["arpa"], models["n-gram"]], tmp_path / "mixed")
    for name, path in (models | {name: tmp_path / name for name in ("exported", "two", "mixed")}).items():
        model, default = limits_lm.load(path), "class" if name in ("arpa", "exported", "two") else "spelled"
        assert model.score([SENTENCE])[0].logprob_nats == model.score([SENTENCE], unknown=default)[0].logprob_nats, name


def test_pairs_tell_a_likely_unknown_word_from_nonsense(trigram, tmp_path):
    (tmp_path / "pair.jsonl").write_text(json.dumps({"sentence_good": "the name9999", "sentence_bad": "the 9e9m9a9n"}))
    assert limits_lm.load(trigram).pairs(tmp_path / "pair.jsonl")["correct"] == 1


def test_a_phenomenon_is_one_however_its_accents_were_typed(trigram, tmp_path):
    pairs = [{"sentence_good": "the dog", "sentence_bad": "dog the", "UID": uid} for uid in ("n\xe9g", "ne\u0301g ")]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    assert list(limits_lm.load(trigram).pairs(tmp_path / "pairs.jsonl")["phenomena"]) == ["n\xe9g"]
    (tmp_path / "pairs.jsonl").write_text(json.dumps(pairs, indent=1))
    with pytest.raises(UserError, match="line 1: a JSON array"):
        limits_lm.load(trigram).pairs(tmp_path / "pairs.jsonl")


def test_evaluation_keeps_the_benchmarks_perplexity_and_adds_figures_that_compare(each):
    lines = toy_sentences(60, 5)
    whole = each.score(lines, unknown="class")
    logprobs, unknown = (
        np.concatenate([getattr(score, key) for score in whole]) for key in ("token_logprobs_nats", "unknown")
    )
    bits = -sum(score.logprob_nats for score in each.score(lines, unknown="spelled")) / math.log(2)
    expected = {
        "perplexity": math.exp(-logprobs.mean()),
        "perplexity_known": math.exp(-logprobs[~unknown].mean()),
        "bits_per_byte": bits / len("".join(f"{line}\n" for line in lines).encode()),
        "sentences": 60,
        "tokens": len(logprobs),
        "oov": unknown.sum(),
        "oov_share": unknown.mean(),
    }
    assert unknown.any() and each.evaluate(lines) == pytest.approx(expected, rel=1e-5)
    samples = [each.evaluate(lines, sample=0.5, seed=seed) for seed in range(25)]
    means = {key: np.exp(np.mean([np.log(sample[key]) for sample in samples])) for key in expected}
    assert means == pytest.approx(expected, rel=0.05)


def test_a_smaller_vocabulary_flatters_perplexity_but_not_bits_per_byte(texts, trigram, tmp_path):
    limits_lm.prepare(texts / "train.txt", tmp_path / "data", max_vocab=12, hold_out=0)
    limits_lm.train_ngram(tmp_path / "data", tmp_path / "small", order=3)
    small, full = (limits_lm.load(path).evaluate_file(texts / "valid.txt") for path in (tmp_path / "small", trigram))
    assert small["perplexity"] < full["perplexity"] and small["bits_per_byte"] > full["bits_per_byte"]


def test_prose_and_its_tokenised_form_get_one_score():
    model = limits_lm.load("builtin")
    forms = ["We must act now, and we don't have time.", "We must act now , and we don 't have time ."]
    rows = [score.as_dict() for raw in (None, True) for score in model.score(forms, raw=raw)]
    assert rows == [rows[0]] * 4
    assert "now," in model.score(forms, raw=False)[0].tokens
    assert model.candidate_logprobs("We", ["don't"]) == pytest.approx([model.continuation_logprob("We", "don 't")])


@pytest.mark.parametrize("kind", ["neural", "n-gram"])
def test_real_sentences_beat_their_scrambled_letters(shared, request, tmp_path, kind):
    if kind == "neural":
        model, lines = limits_lm.load("builtin"), (request.getfixturevalue("mini1b") / "test.txt").read_text("utf-8")
    else:
        limits_lm.prepare(shared / "data/ru/train.txt.gz", tmp_path / "data", min_count=2, language="ru", hold_out=0)
        limits_lm.train_ngram(tmp_path / "data", tmp_path / "model", order=3)
        model = limits_lm.load(tmp_path / "model")
        lines = gzip.decompress((shared / "data/ru/test.txt.gz").read_bytes()).decode()
    real, rng = lines.splitlines()[:200], random.Random(0)
    scrambled = [" ".join("".join(rng.sample(word, len(word))) for word in line.split()) for line in real]
    pairs = list(zip(model.score(real), model.score(scrambled), strict=True))
    assert sum(good.logprob_nats > bad.logprob_nats for good, bad in pairs) >= 198
    assert sum(good.perplexity < bad.perplexity for good, bad in pairs) >= 198
