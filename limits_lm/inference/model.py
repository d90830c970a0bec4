"""`Model`: everything that can be done with a trained model, written once above the scorer interface."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference import perplexity, scores
from limits_lm.inference.decoding import Decoder, Sampler, best
from limits_lm.inference.embeddings import write_embeddings
from limits_lm.inference.pairs import accuracy, read_pairs
from limits_lm.inference.scorer import Scorer
from limits_lm.inference.scores import Score
from limits_lm.storage.outputs import PathLike, new_file
from limits_lm.text.reading import Lines
from limits_lm.text.sources import Sources, read_sources
from limits_lm.text.tokenising import START, Sentences, Tokeniser, canonical
from limits_lm.text.vocabulary import SPECIALS, START_ID, UNKNOWN_ID

if TYPE_CHECKING:
    from limits_lm.inference.neural import NeuralScorer

Format = Literal["jsonl", "lm-zoo", "kaldi"]
_LINES_A_BLOCK = 4096


def _blocks_of(sentences: Iterable[str] | str) -> Iterator[Lines]:
    if isinstance(sentences, str):
        raise UserError("expected a list of sentences, not one string; for a file, use the method that ends in _file")
    remaining, first = iter(sentences), 1
    while texts := list(itertools.islice(remaining, _LINES_A_BLOCK)):
        yield Lines(texts, "the text", first)
        first += len(texts)


def _at_least(minimum: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < minimum:
            raise UserError(f"{name.replace('_', '-')} must be at least {minimum}, not {value}")


class Model:
    """Text is tokenised, with spaces between words, unless `raw` is set. Log-probabilities are in nats."""

    def __init__(self, scorer: Scorer, facts: dict[str, Any], language: str | None = None) -> None:
        """`facts` say how it was made: `data`, `training` and `measured`, where known."""
        self.scorer, self.facts, self.vocabulary = scorer, facts, scorer.vocabulary
        self.language = language or facts.get("data", {}).get("language", "en")

    def info(self) -> dict[str, Any]:
        return self.scorer.describe() | {"vocab_size": len(self.vocabulary)} | self.facts

    def tokenise(self, blocks: Iterable[Lines], raw: bool) -> Iterator[Sentences]:
        return map(Tokeniser(raw, self.language), blocks)

    def _words(self, text: str, raw: bool) -> list[str]:
        return next(self.tokenise([Lines([text], "the text")], raw))[0]

    def _scores(
        self, blocks: Iterable[Sentences], batch_size: int | None = None, normalize: bool = True
    ) -> Iterator[Score]:
        _at_least(1, batch_size=batch_size)
        for block in filter(None, blocks):
            size = batch_size or len(block)
            for sentences in (block[start : start + size] for start in range(0, len(block), size)):
                text = self.vocabulary.encode(sentences)
                yield from scores.split_scores(
                    sentences, text, perplexity.finite_logprobs(self.scorer, text, normalize)
                )

    def stream(
        self, sentences: Iterable[str], *, raw: bool = False, batch_size: int | None = None, unnormalized: bool = False
    ) -> Iterator[Score]:
        """A score for each sentence, blank ones included, in order and in bounded memory."""
        return self._scores(self.tokenise(_blocks_of(sentences), raw), batch_size, not unnormalized)

    def score(
        self, sentences: Iterable[str], *, raw: bool = False, batch_size: int | None = None, unnormalized: bool = False
    ) -> list[Score]:
        return list(self.stream(sentences, raw=raw, batch_size=batch_size, unnormalized=unnormalized))

    def score_file(
        self,
        text: Sources,
        format: Format = "jsonl",
        *,
        raw: bool = False,
        encoding: str = "utf-8",
        batch_size: int | None = None,
        unnormalized: bool = False,
    ) -> Iterator[str]:
        """The output of `limits-lm score`, a block of lines at a time."""
        if format not in ("jsonl", "lm-zoo", "kaldi"):
            raise UserError(f"unknown format {format!r}; choose from jsonl, lm-zoo, kaldi")
        tokenise, numbers, blocks = Tokeniser(raw, self.language), itertools.count(1), read_sources(text, encoding)
        if format == "lm-zoo":
            yield scores.LM_ZOO_HEADER
        for lines in blocks:
            if format == "kaldi":
                keys, hypotheses = zip(*([*line.split(None, 1), "", ""][:2] for line in lines.texts), strict=True)
                lines = dataclasses.replace(lines, texts=list(hypotheses))
            results = self._scores([tokenise(lines)], batch_size, not unnormalized)
            if format == "kaldi":
                yield "".join(map(scores.kaldi_line, results, keys))
            else:
                yield "".join(
                    map(scores.json_line, results) if format == "jsonl" else map(scores.lm_zoo_rows, results, numbers)
                )

    def evaluate(
        self,
        sentences: Iterable[str],
        *,
        raw: bool = False,
        carry_state: bool = False,
        sample: float | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """`perplexity`, `sentences`, `tokens` and `oov`. With `sample`, an estimate and its interval."""
        return perplexity.evaluate(self.scorer, self.tokenise(_blocks_of(sentences), raw), carry_state, sample, seed)

    def evaluate_file(
        self,
        text: Sources,
        *,
        raw: bool = False,
        encoding: str = "utf-8",
        carry_state: bool = False,
        sample: float | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        return perplexity.evaluate(
            self.scorer, self.tokenise(read_sources(text, encoding), raw), carry_state, sample, seed
        )

    def continuation_logprob(self, prefix: str, continuation: str, *, raw: bool = False, end: bool = False) -> float:
        """Of the words of `continuation` after `prefix`; with `end`, of the sentence then ending too."""
        before = self._words(prefix, raw)
        (score,) = self._scores([[before + self._words(continuation, raw)]])
        return sum(score.token_logprobs_nats[len(before) : None if end else -1], 0.0)

    def next_logprobs(self, prefix: str = "", *, raw: bool = False) -> np.ndarray:
        """Of each of `vocabulary.words` after `prefix`."""
        return self._after(self._words(prefix, raw))

    def _after(self, words: list[str]) -> np.ndarray:
        return np.array(self.scorer.next_logprobs(self.scorer.begin(self.vocabulary.encode([words])))[0], np.float64)

    def candidate_logprobs(self, prefix: str, words: Sequence[str], *, raw: bool = False) -> list[float]:
        """Of each of `words` after one `prefix`. An unknown word gets that of `<UNK>`."""
        if several := [word for word in words if len(word.split()) != 1]:
            raise UserError(f"a candidate is one word, not {several[0]!r}; use continuation_logprob for more")
        ids = self.vocabulary.lexicon_of([canonical(word.strip()) for word in words]).ids
        return list(self.next_logprobs(prefix, raw=raw)[ids].tolist())

    def predict(self, prefix: str = "", top: int = 10, *, complete: bool = False, raw: bool = False) -> dict[str, Any]:
        """The likeliest next `words` and their `logprobs_nats`. With `complete`, the last word is half typed."""
        _at_least(1, top=top)
        words = self._words(prefix, raw)
        typed = words.pop() if complete and words and not prefix[-1].isspace() else ""
        logprobs = self._after(words)
        logprobs[[START_ID, UNKNOWN_ID]] = -np.inf
        if typed:
            logprobs[[not word.startswith(typed) for word in self.vocabulary.words]] = -np.inf
        ids = [id for id in best(logprobs, top).tolist() if logprobs[id] > -np.inf]
        return {"words": [self.vocabulary.words[id] for id in ids], "logprobs_nats": logprobs[ids].tolist()}

    def generate(
        self,
        prefix: str = "",
        count: int = 1,
        *,
        seed: int | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        beam: int | None = None,
        max_words: int = 100,
        allow_unk: bool = False,
        raw: bool = False,
    ) -> list[str]:
        """Sentences that start with `prefix`: sampled, greedy at temperature 0, or the best of a beam search."""
        _at_least(1, count=count, beam=beam, max_words=max_words)
        _at_least(0, seed=seed)
        words, sampler = self._words(prefix, raw), Sampler(temperature, top_k, top_p)
        if beam and sampler != Sampler():
            raise UserError("--beam does not sample, so it cannot go with --temperature, --top-k or --top-p")
        decoder = Decoder(self.scorer, self.vocabulary.encode([words]), max_words, allow_unk)
        if beam == 1:
            beam, count, sampler = None, 1, Sampler(temperature=0)
        endings = decoder.beam(count, beam) if beam else decoder.sample(count, sampler, seed)
        return [" ".join(words + [self.vocabulary.words[id] for id in ending]) for ending in endings]

    def pairs(self, files: Sources, *, raw: bool = False, encoding: str = "utf-8") -> dict[str, Any]:
        """How often the good sentence of each BLiMP-style pair is the likelier, overall and for each phenomenon."""
        phenomena, sentences = read_pairs(files, encoding)
        totals = np.array([score.logprob_nats for score in self.stream(sentences, raw=raw)])
        return accuracy(phenomena, totals[0::2] - totals[1::2])

    def neural(self, purpose: str) -> "NeuralScorer":
        if (kind := self.scorer.describe()["kind"]) != "neural":
            raise UserError(f"{purpose} needs a neural model, not an {kind} model")
        return cast("NeuralScorer", self.scorer)

    def neighbors(self, word: str, top: int = 10) -> dict[str, Any]:
        """The vocabulary's nearest `words` to any string, by the `cosines` of their input vectors."""
        _at_least(1, top=top)
        scorer, word = self.neural("neighbors"), canonical(word)
        own = self.vocabulary.index.get(word)
        if own is None and not scorer.spells_inputs:
            raise UserError(f"{word!r} is not in the vocabulary, and only a char-CNN model has a vector for any string")
        (vector,) = scorer.word_vectors([word])
        cosines = scorer.unit_vectors @ (vector / (np.linalg.norm(vector) + 1e-12))
        ids = [id for id in best(cosines, top + len(SPECIALS) + 1).tolist() if id >= len(SPECIALS) and id != own][:top]
        return {"words": [self.vocabulary.words[id] for id in ids], "cosines": cosines[ids].tolist()}

    def embed(self, sentences: Iterable[str], *, raw: bool = False) -> list[dict[str, Any]]:
        """For each: `tokens` (`<S>` first), `word_vectors` [tokens, width] and `layers` [layers, tokens, width]."""
        return list(self._embeddings(self.tokenise(_blocks_of(sentences), raw)))

    def embed_file(self, text: Sources, out: PathLike, *, raw: bool = False, encoding: str = "utf-8") -> dict[str, Any]:
        """Writes `tokens`, `sentence_ids`, `word_vectors` and `layers` [tokens, layers, width] to a new `.npz` file."""
        with new_file(out) as path:
            return write_embeddings(self._embeddings(self.tokenise(read_sources(text, encoding), raw)), path)

    def _embeddings(self, blocks: Iterable[Sentences]) -> Iterator[dict[str, Any]]:
        scorer = self.neural("embed")
        for block in filter(None, blocks):
            text = self.vocabulary.encode(block)
            tokens = [[START, *words] for words in block]
            distinct = {word: row for row, word in enumerate(dict.fromkeys(itertools.chain.from_iterable(tokens)))}
            vectors = scorer.word_vectors(list(distinct))
            for words, states in zip(tokens, np.split(scorer.layer_states(text), text.starts[1:]), strict=True):
                yield {
                    "tokens": words,
                    "word_vectors": vectors[[distinct[word] for word in words]],
                    "layers": states.swapaxes(0, 1),
                }
