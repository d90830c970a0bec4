"""Commands that use a trained model."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

import limits_lm
from limits_lm.cli.common import (
    CarryState,
    Encoding,
    Json,
    Language,
    ModelArgument,
    Out,
    Raw,
    TextArgument,
    emit,
    show,
)

app = typer.Typer()
Precision = Annotated[
    Literal["float32", "bfloat16"], Option(help="bfloat16 is faster on accelerators, and less exact.")
]


def _table(words: list[str], values: list[float]) -> str:
    return "".join(f"{value:9.4f}  {word}\n" for word, value in zip(words, values, strict=True))


@app.command("eval")
def evaluate(
    model: ModelArgument,
    text: TextArgument,
    carry_state: CarryState = False,
    sample: Annotated[float | None, Option(help="Estimate from this fraction of the tokens, with an interval.")] = None,
    seed: Annotated[int, Option(min=0, help="For --sample.")] = 0,
    precision: Precision = "float32",
    raw: Raw = False,
    language: Language = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Exact perplexity of a text."""
    loaded = limits_lm.load(model, precision=precision, language=language, encoding=encoding)
    show(
        loaded.evaluate_file(text, raw=raw, encoding=encoding, carry_state=carry_state, sample=sample, seed=seed), json
    )


@app.command()
def score(
    model: ModelArgument,
    text: TextArgument,
    format: Literal["jsonl", "lm-zoo", "kaldi"] = "jsonl",
    batch_size: Annotated[
        int | None, Option(help="The most lines to score together. Scores do not depend on it.")
    ] = None,
    unnormalized: Annotated[bool, Option("--unnormalized", help="Skip the sum over the vocabulary.")] = False,
    precision: Precision = "float32",
    raw: Raw = False,
    language: Language = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Log-probabilities of each line and token."""
    loaded = limits_lm.load(model, precision=precision, language=language, encoding=encoding)
    for block in loaded.score_file(
        text, format, raw=raw, encoding=encoding, batch_size=batch_size, unnormalized=unnormalized
    ):
        emit(block)


@app.command()
def pairs(
    model: ModelArgument,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="JSON lines with sentence_good, sentence_bad and UID.")
    ],
    raw: Raw = False,
    language: Language = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Accuracy on minimal pairs, as in BLiMP."""
    show(limits_lm.load(model, language=language).pairs(files, raw=raw, encoding=encoding), json)


@app.command()
def predict(
    model: ModelArgument,
    prefix: Annotated[str, Argument(metavar="PREFIX")] = "",
    top: int = 10,
    complete: Annotated[bool, Option("--complete", help="The last word is half typed: finish it.")] = False,
    raw: Raw = False,
    language: Language = None,
    json: Json = False,
) -> None:
    """The likeliest next words, with log-probabilities in nats."""
    result = limits_lm.load(model, language=language).predict(prefix, top, complete=complete, raw=raw)
    show(result, json) if json else emit(_table(result["words"], result["logprobs_nats"]))


@app.command()
def generate(
    model: ModelArgument,
    prefix: str = "",
    count: Annotated[int, Option("--count", "-n", help="How many sentences.")] = 1,
    seed: int | None = None,
    temperature: Annotated[float, Option(help="0 is greedy.")] = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    beam: Annotated[int | None, Option(help="Search with a beam this wide instead of sampling.")] = None,
    max_words: int = 100,
    allow_unk: Annotated[bool, Option("--allow-unk", help="Let <UNK> be generated.")] = False,
    raw: Raw = False,
    language: Language = None,
    json: Json = False,
) -> None:
    """Sample sentences, or search for likely ones."""
    sentences = limits_lm.load(model, language=language).generate(
        prefix,
        count,
        seed=seed,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        beam=beam,
        max_words=max_words,
        allow_unk=allow_unk,
        raw=raw,
    )
    show({"sentences": sentences}, json) if json else emit("".join(f"{sentence}\n" for sentence in sentences))


@app.command()
def neighbors(
    model: ModelArgument, words: Annotated[list[str], Argument(metavar="WORD...")], top: int = 10, json: Json = False
) -> None:
    """The nearest words to any string, with their cosines."""
    loaded = limits_lm.load(model)
    results = {word: loaded.neighbors(word, top) for word in words}
    show(results, json) if json else emit(
        "".join(f"{word}\n{_table(near['words'], near['cosines'])}" for word, near in results.items())
    )


@app.command()
def embed(
    model: ModelArgument,
    text: TextArgument,
    out: Out,
    raw: Raw = False,
    language: Language = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Write each token's word vector and layer states to an .npz file."""
    show(limits_lm.load(model, language=language).embed_file(text, out, raw=raw, encoding=encoding), json)
