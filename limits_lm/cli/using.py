"""Commands that use a trained model."""

import logging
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
    until_the_reader_leaves,
)
from limits_lm.text.showing import printable

app = typer.Typer()
Precision = Annotated[
    Literal["float32", "bfloat16"], Option(help="bfloat16 is faster on accelerators, and less exact.")
]
Unknown = Annotated[
    Literal["spelled", "class"] | None,
    Option(
        help="An unknown word costs <UNK> times its spelling, or gets all of <UNK>'s probability. "
        "By default spelled, and class for an ARPA file."
    ),
]
Column = Annotated[
    str | None, Option(metavar="NAME", help="The field with a record's text, in JSON lines, Parquet or a Hub dataset.")
]

log = logging.getLogger(__name__)


def _table(words: list[str], values: list[float]) -> str:
    return "".join(f"{value:9.4f}  {printable(word)}\n" for word, value in zip(words, values, strict=True))


@app.command("eval")
def evaluate(
    model: ModelArgument,
    text: TextArgument,
    carry_state: CarryState = False,
    sample: Annotated[float | None, Option(help="Estimate from this fraction of the tokens, with an interval.")] = None,
    seed: Annotated[int, Option(min=0, help="For --sample.")] = 0,
    precision: Precision = "float32",
    raw: Raw = None,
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
    column: Column = None,
    unknown: Unknown = None,
    batch_size: Annotated[
        int | None, Option(help="The most lines to score together. Scores do not depend on it.")
    ] = None,
    unnormalized: Annotated[bool, Option("--unnormalized", help="Skip the sum over the vocabulary.")] = False,
    precision: Precision = "float32",
    raw: Raw = None,
    language: Language = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Log-probabilities of each line and token, or of each record of a collection of documents."""
    loaded = limits_lm.load(model, precision=precision, language=language, encoding=encoding)
    for block in loaded.score_file(
        text,
        format,
        column=column,
        raw=raw,
        unknown=unknown,
        encoding=encoding,
        batch_size=batch_size,
        unnormalized=unnormalized,
    ):
        emit(block)


@app.command("filter")
def filter_documents(
    model: ModelArgument,
    documents: Annotated[
        str, Argument(metavar="DOCS", help="JSON lines, Parquet, a Hub dataset or lines of text; - is standard input.")
    ],
    max_bits_per_byte: Annotated[float | None, Option(metavar="X", help="Keep the records at or below this.")] = None,
    keep: Annotated[float | None, Option(metavar="SHARE", help="Keep this share of them, such as 0.3.")] = None,
    column: Column = None,
    out: Annotated[
        str, Option(metavar="FILE", help="A new file, which may be compressed or Parquet; - is standard output.")
    ] = "-",
    unknown: Unknown = None,
    precision: Precision = "float32",
    raw: Raw = None,
    language: Language = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Keep the likely records or lines, unchanged and in order."""
    loaded = limits_lm.load(model, precision=precision, language=language, encoding=encoding)
    with until_the_reader_leaves():
        result = loaded.filter_file(
            documents,
            out,
            max_bits_per_byte=max_bits_per_byte,
            keep=keep,
            column=column,
            raw=raw,
            unknown=unknown,
            encoding=encoding,
        )
    limit = f", up to {result['max_bits_per_byte']:.4f} bits per byte" if result["kept"] else ""
    log.info("kept %s of %s%s", f"{result['kept']:,}", f"{result['records']:,}", limit)


@app.command()
def surprisal(
    model: ModelArgument,
    table: Annotated[str, Argument(metavar="TABLE", help="CSV or TSV, a word or a region a row; - is standard input.")],
    column: Annotated[str, Option(metavar="NAME", help="The column with the words.")],
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The column of the item or story that context runs through. Repeat for more."),
    ] = None,
    end: Annotated[bool, Option(help="Add the surprisal of </S> to each sentence's last row.")] = True,
    exact_cells: Annotated[
        bool, Option("--exact-cells", help="Put no apostrophe before a cell that a spreadsheet would run.")
    ] = False,
    unknown: Unknown = None,
    precision: Precision = "float32",
    raw: Raw = None,
    language: Language = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Add surprisal_bits, entropy_bits and oov to a table of words, such as one of reading times."""
    loaded = limits_lm.load(model, precision=precision, language=language, encoding=encoding)
    emit(
        loaded.surprisal_file(
            table,
            column,
            group=group or (),
            end=end,
            exact_cells=exact_cells,
            raw=raw,
            unknown=unknown,
            encoding=encoding,
        )
    )


@app.command()
def pairs(
    model: ModelArgument,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="JSON lines with sentence_good, sentence_bad and UID.")
    ],
    unknown: Unknown = None,
    raw: Raw = None,
    language: Language = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Accuracy on minimal pairs, as in BLiMP."""
    show(
        limits_lm.load(model, language=language, encoding=encoding).pairs(
            files, raw=raw, unknown=unknown, encoding=encoding
        ),
        json,
    )


@app.command()
def predict(
    model: ModelArgument,
    prefix: Annotated[str, Argument(metavar="PREFIX")] = "",
    top: int = 10,
    complete: Annotated[bool, Option("--complete", help="The last word is half typed: finish it.")] = False,
    raw: Raw = None,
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
    length_penalty: Annotated[
        float, Option(help="For --beam: rank by log-probability divided by the length to this power.")
    ] = 1.0,
    max_words: int = 100,
    allow_unk: Annotated[bool, Option("--allow-unk", help="Let <UNK> be generated.")] = False,
    raw: Raw = None,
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
        length_penalty=length_penalty,
        max_words=max_words,
        allow_unk=allow_unk,
        raw=raw,
    )
    show({"sentences": sentences}, json) if json else emit(
        "".join(f"{printable(sentence)}\n" for sentence in sentences)
    )


@app.command()
def neighbors(
    model: ModelArgument, words: Annotated[list[str], Argument(metavar="WORD...")], top: int = 10, json: Json = False
) -> None:
    """The nearest words to any string, with their cosines."""
    loaded = limits_lm.load(model)
    results = {word: loaded.neighbors(word, top) for word in words}
    show(results, json) if json else emit(
        "".join(f"{printable(word)}\n{_table(near['words'], near['cosines'])}" for word, near in results.items())
    )


@app.command()
def embed(
    model: ModelArgument,
    text: TextArgument,
    out: Out,
    raw: Raw = None,
    language: Language = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Write each token's word vector and layer states to an .npz file, or in ELMo's layout to an .hdf5 file."""
    show(limits_lm.load(model, language=language).embed_file(text, out, raw=raw, encoding=encoding), json)
