"""Every argument that takes several things."""

import inspect
import typing
from pathlib import Path

import numpy as np
import pandas
import pytest

import limits_lm
from limits_lm import UserError
from limits_lm.inference import results

CALLS = {
    "score": lambda model, texts: [score.logprob_nats for score in model.score(texts)],
    "stream": lambda model, texts: [score.logprob_nats for score in model.stream(texts)],
    "evaluate": lambda model, texts: model.evaluate(texts),
    "score_documents": lambda model, texts: list(model.score_documents(texts)),
    "candidate_logprobs": lambda model, texts: model.candidate_logprobs("the", texts),
    "surprisal": lambda model, texts: model.surprisal(texts),
    "step_batch": lambda model, texts: model.step_batch([model.start()] * 2, texts)[0],
    "embed": lambda model, texts: [row["tokens"] for row in model.embed(texts)],
}
CONTAINERS = [
    tuple,
    iter,
    np.array,
    lambda items: pandas.Series(items, index=[7, 3]),
    lambda items: dict.fromkeys(items).keys(),
]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_texts_come_in_any_container_but_never_alone(model, call):
    texts = ["dog", "cats"]
    for container in CONTAINERS:
        assert call(model, container(texts)) == call(model, texts)
    assert call(model, set(texts)) == call(model, list(set(texts)))
    mistakes = ["do", b"do", Path("dog"), {"text": texts}, pandas.DataFrame({"a": texts}), np.array([texts]), None]
    for mistake in [*mistakes, [["dog"], ["cats"]], ["dog", float("nan")], [Path("dog"), Path("cats")]]:
        with pytest.raises(UserError, match=r"expected a list|must be strings"):
            call(model, mistake)


def test_one_text_is_not_a_list(model):
    for call in (model.next_logprobs, model.predict, model.generate, model.neighbors):
        with pytest.raises(UserError, match=r"one string|one word"):
            call(["the", "dog"])
    with pytest.raises(UserError, match="must be strings"):
        model.continuation_logprob("the", ["dog", "sees"])


@pytest.mark.parametrize("container", CONTAINERS)
def test_models_and_files_come_in_any_container(models, texts, tmp_path, container):
    names, files = [str(models["n-gram"]), str(models["arpa"])], [str(texts / "valid.txt"), str(texts / "train.txt")]
    expected = limits_lm.load(names[0]).evaluate_file(files)["perplexity"]
    assert limits_lm.load(names[0]).evaluate_file(container(files))["perplexity"] == expected
    fitted = limits_lm.ensemble(container(names), tmp_path / "both", fit=container(files))
    compared = limits_lm.compare(container(names), container(files))
    perplexities = fitted["member_perplexities"] + [entry.summary["perplexity"] for entry in compared.entries]
    assert perplexities == pytest.approx([expected] * 4, rel=1e-4)


def test_one_model_is_not_a_list_and_no_text_is_no_fit(trigram, texts, corpus, tmp_path):
    for mistake in (trigram, str(trigram), [], iter([]), [limits_lm.load(trigram)]):
        with pytest.raises(UserError, match="expected a list of models"):
            limits_lm.ensemble(mistake, tmp_path / "out")
        with pytest.raises(UserError, match="expected a list of models"):
            limits_lm.compare(mistake, texts / "valid.txt")
    with pytest.raises(UserError, match="no sentences"):
        limits_lm.ensemble([trigram], tmp_path / "out", fit=tmp_path.glob("*.txt"))
    with pytest.raises(UserError, match="is a prepared corpus"):
        limits_lm.load(trigram).evaluate_file(corpus)


def test_results_are_public_and_every_method_says_what_it_does():
    for result in (value for value in vars(results).values() if typing.is_typeddict(value)):
        assert getattr(limits_lm, result.__name__) is result
    for kind in (limits_lm.Model, limits_lm.Score):
        for name, member in vars(kind).items():
            if not name.startswith("_") and not inspect.ismemberdescriptor(member):
                assert member.__doc__.split("\n")[0].endswith("."), name
