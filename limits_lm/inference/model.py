"""`Model`: everything that can be done with a trained model. The work itself is done above the scorer interface."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference import embeddings, formats, next_words, perplexity, results, surprisal, workers
from limits_lm.inference.arguments import at_least, blocks_of, several, strings
from limits_lm.inference.backoff import NgramScorer
from limits_lm.inference.bulk import Bulk
from limits_lm.inference.decoding import Decoder, Sampler
from limits_lm.inference.documents import document_scores
from limits_lm.inference.filtering import Filter
from limits_lm.inference.ngram_calls import NgramCalls, NgramLines, NgramSteps
from limits_lm.inference.pairs import accuracy, read_pairs
from limits_lm.inference.scorer import Scorer
from limits_lm.inference.scores import Score, Scoring
from limits_lm.inference.states import State, Steps
from limits_lm.inference.unknown_words import Unknown
from limits_lm.storage.outputs import PathLike, new_file
from limits_lm.text.records import Records
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.sources import Sources, find_sources, read_documents, read_sources
from limits_lm.text.tables import read_table
from limits_lm.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from limits_lm.inference.neural import NeuralScorer


class Model:
    """A neural, n-gram or ensemble model, from `limits_lm.load`. Log-probabilities are in nats.

    These arguments mean the same in every method that has them:

    - `raw`: by default, text is read as the model's corpus was. True tokenises it, and False takes its spaces as given.
    - `unknown`: with "spelled", an unknown word costs `<UNK>` times the probability of its spelling. With "class", it
      gets the whole probability of `<UNK>`. The default is "spelled", except for a model from an ARPA file.
    - `encoding` is that of text files which have no byte-order mark.

    A model can be used in, and sent to, the workers of `multiprocessing` or `datasets.map`.
    """

    def __init__(
        self,
        scorer: Scorer,
        facts: dict[str, Any],
        language: str | None = None,
        reopen: Callable[[], Scorer] | None = None,
        shares_memory: bool = False,
    ) -> None:
        """`facts` are `data`, `training` and `measured`, where known. `reopen` gives the scorer in another process.

        With `shares_memory`, that maps the same files, so a large job can afford a process for each core.
        """
        self._scorer, self.facts, self.shares_memory = workers.PerProcess(scorer, reopen), facts, shares_memory
        self.language: str = language or facts.get("data", {}).get("language", "en")
        self._kept: dict[Hashable, Any] = {}  # what an n-gram model's calls would otherwise make each time

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    def _ngram_calls(self) -> NgramCalls | None:
        if NgramCalls not in self._kept and isinstance(scorer := self.scorer, NgramScorer):
            self._kept[NgramCalls] = NgramCalls(scorer, self.segmenter(False))
        return self._kept.get(NgramCalls)

    def _ngram_lines(self, raw: bool | None, unknown: Unknown | None) -> NgramLines | None:
        lines: NgramLines | None = self._kept.get(key := (raw, unknown, self.language))
        if lines is None and (calls := self._ngram_calls()):
            lines = self._kept[key] = NgramLines(calls, unknown, self.segmenter(raw))
        return lines

    def _steps(self, unknown: Unknown | None) -> Steps:
        steps: Steps | None = self._kept.get(unknown)
        if steps is None and (calls := self._ngram_calls()):
            steps = self._kept[unknown] = NgramSteps(calls, unknown)
        return steps or Steps(Scoring(self.scorer, unknown))

    @property
    def scorer(self) -> Scorer:
        """The scorer is the back end that gives log-probabilities. It is for the package's own use, and may change."""
        return self._scorer.get()

    @property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary has the model's `words` in the order of their ids, and the `index` of each."""
        return self.scorer.vocabulary

    def segmenter(self, raw: bool | None) -> Segmenter:
        """Returns what splits text into sentences and words for this model. It is for the package's own use."""
        return Segmenter(self.facts.get("data"), self.vocabulary, raw=raw, language=self.language)

    def neural(self, purpose: str) -> "NeuralScorer":  # noqa: UP037 (unquoted, `inspect.signature` would fail)
        """Returns the scorer, and refuses `purpose` unless the model is neural. It is for the package's own use."""
        if (kind := self.scorer.describe()["kind"]) != "neural":
            raise UserError(f"{purpose} needs a neural model, not an {kind} model")
        return cast("NeuralScorer", self.scorer)

    def info(self) -> results.ModelInfo:
        """Returns the model's kind and size, and what is recorded of its data and its training."""
        return cast(results.ModelInfo, self.scorer.describe() | {"vocab_size": len(self.vocabulary)} | self.facts)

    # Sentences

    def score(
        self,
        sentences: Iterable[str],
        *,
        raw: bool | None = None,
        unknown: Unknown | None = None,
        batch_size: int | None = None,
        unnormalized: bool = False,
    ) -> list[Score]:
        """Returns a score for each sentence, in order, blank ones included.

        `batch_size` is the most sentences to score together, and does not change their scores. `unnormalized` skips
        the sum over the vocabulary, which suits a model that was trained with `head.self_normalization`.
        """
        if type(sentences) is list and batch_size is None and (lines := self._ngram_lines(raw, unknown)):
            return lines.scores(sentences)
        return list(self.stream(sentences, raw=raw, unknown=unknown, batch_size=batch_size, unnormalized=unnormalized))

    def stream(
        self,
        sentences: Iterable[str],
        *,
        raw: bool | None = None,
        unknown: Unknown | None = None,
        batch_size: int | None = None,
        unnormalized: bool = False,
    ) -> Iterator[Score]:
        """Yields what `score` returns, in memory that does not grow with the number of sentences."""
        scoring = Scoring(self.scorer, unknown, batch_size, not unnormalized)
        blocks = blocks_of(sentences)
        if batch_size is None and (lines := self._ngram_lines(raw, unknown)):
            return itertools.chain.from_iterable(lines.scores(block.texts, block.first) for block in blocks)
        return itertools.chain.from_iterable(map(scoring.scores, map(self.segmenter(raw).lines, blocks)))

    def score_file(
        self,
        text: Sources,
        format: formats.Format = "jsonl",
        *,
        column: str | None = None,
        raw: bool | None = None,
        unknown: Unknown | None = None,
        encoding: str = "utf-8",
        batch_size: int | None = None,
        unnormalized: bool = False,
    ) -> Iterator[str]:
        """Yields the output of `limits-lm score`, many lines at a time: a result for each line, or for each record.

        `column` is the field of a record that holds its text, by default `text`.
        """
        if format not in formats.WRITERS:
            raise UserError(f"unknown format {format!r}; choose from {', '.join(formats.WRITERS)}")
        bulk, sources = Bulk(self, raw, unknown, batch_size, not unnormalized), find_sources(text)
        blocks = bulk.map(formats.WRITERS[format], sources, read_documents(sources, encoding, column))
        return itertools.chain(formats.HEADERS.get(format, ()), (lines for _, lines in blocks))

    def evaluate(
        self,
        sentences: Iterable[str],
        *,
        raw: bool | None = None,
        carry_state: bool = False,
        sample: float | None = None,
        seed: int = 0,
    ) -> results.Evaluation:
        """Returns the perplexity of the sentences. Blank ones are left out.

        With `carry_state` they are one stream, as in the paper. With `sample`, the sum over the vocabulary is taken
        for that share of the tokens only, and the result is an estimate with an interval.
        """
        blocks = map(self.segmenter(raw).lines, blocks_of(sentences))
        return perplexity.evaluate(self.scorer, blocks, carry_state, sample, seed)

    def evaluate_file(
        self,
        text: Sources,
        *,
        raw: bool | None = None,
        encoding: str = "utf-8",
        carry_state: bool = False,
        sample: float | None = None,
        seed: int = 0,
    ) -> results.Evaluation:
        """Does as `evaluate` for files, which are read as `prepare` reads them: a book is split into sentences."""
        blocks = self.segmenter(raw).running(read_sources(text, encoding))
        return perplexity.evaluate(self.scorer, blocks, carry_state, sample, seed)

    def pairs(
        self, files: Sources, *, raw: bool | None = None, unknown: Unknown | None = None, encoding: str = "utf-8"
    ) -> results.PairsAccuracy:
        """Returns how often the good sentence of a BLiMP-style pair is the likelier, overall and by phenomenon."""
        phenomena, sentences = read_pairs(files, encoding)
        totals = np.array([score.logprob_nats for score in self.stream(sentences, raw=raw, unknown=unknown)])
        return accuracy(phenomena, totals[0::2] - totals[1::2])

    # Documents

    def score_documents(
        self, documents: Iterable[str], *, raw: bool | None = None, unknown: Unknown | None = None
    ) -> Iterator[results.DocumentScore]:
        """Yields a score for each document. A document is split into sentences, each of which is scored on its own."""
        scoring, segmenter = Scoring(self.scorer, unknown), self.segmenter(raw)
        return itertools.chain.from_iterable(
            document_scores(scoring, segmenter, Records.of_documents(block), block.first)
            for block in blocks_of(documents, "documents", 256)
        )

    def filter_file(
        self,
        documents: Sources,
        out: PathLike,
        *,
        max_bits_per_byte: float | None = None,
        keep: float | None = None,
        column: str | None = None,
        raw: bool | None = None,
        unknown: Unknown | None = None,
        encoding: str = "utf-8",
    ) -> results.Filtered:
        """Writes the likely records or lines, unchanged and in order, to the new file `out`; `-` is standard output.

        Give either a limit, `max_bits_per_byte`, or the share of the records to `keep`.
        """
        read = functools.partial(read_documents, encoding=encoding, column=column, verbatim=True)
        job = Filter(Bulk(self, raw, unknown), find_sources(documents), read)
        return job.run(out, encoding, max_bits_per_byte, keep)

    # Reading times

    def surprisal(
        self,
        cells: Iterable[str],
        groups: Iterable[Hashable] | None = None,
        *,
        end: bool = True,
        raw: bool | None = None,
        unknown: Unknown | None = None,
    ) -> list[results.Surprisal]:
        """Returns the surprisal and entropy of each cell: a word or a region of running text, with its punctuation.

        `groups` gives each cell's item or story, and context runs through all the sentences of a group. Without it,
        each sentence stands alone. A sentence's last cell also pays for `</S>`, unless `end` is false.
        """
        texts, labels = strings(cells, "cells"), None if groups is None else list(several(groups, "groups"))
        if labels is not None and len(labels) != len(texts):
            raise UserError(f"there are {len(texts):,} cells, but {len(labels):,} groups; give a group for each cell")
        return surprisal.surprisals(Scoring(self.scorer, unknown), self.segmenter(raw), texts, labels, end)

    def surprisal_file(
        self,
        table: PathLike,
        column: str,
        *,
        group: str | Iterable[str] = (),
        end: bool = True,
        exact_cells: bool = False,
        raw: bool | None = None,
        unknown: Unknown | None = None,
        encoding: str = "utf-8",
    ) -> str:
        """Returns the text of a CSV or TSV file with what `surprisal` gives for its `column`, in three new columns.

        `group` names the column, or columns, that tell its items apart. A cell that a spreadsheet would run as a
        formula gets an apostrophe before it, unless `exact_cells` is set.
        """
        rows, names = (
            read_table(table, column, encoding),
            [group] if isinstance(group, str) else strings(group, "names"),
        )
        surprisal.refuse_taken_names(rows)
        cells = rows.column(column)
        groups = surprisal.table_groups(rows, cells, names) if names else None
        return surprisal.extended_table(
            rows, self.surprisal(cells, groups, end=end, raw=raw, unknown=unknown), exact_cells
        )

    # A word at a time

    def start(self) -> State:
        """Returns the state at the start of a sentence."""
        return self._steps(None).start()

    def step(self, state: State, word: str, *, unknown: Unknown | None = None) -> tuple[float, State]:
        """Returns the log-probability of one token after `state`, and the state after it. `state` stays as it was.

        The token `</S>` ends the sentence, and leads back to the start.
        """
        return self._steps(unknown).step(state, word)

    def step_batch(
        self, before: Iterable[State], words: Iterable[str], *, unknown: Unknown | None = None
    ) -> tuple[list[float], list[State]]:
        """Does as `step` for each state and its own word. It is several times as fast that way."""
        return self._steps(unknown).step_batch(list(several(before, "states")), list(several(words, "words")))

    # After a prefix

    def continuation_logprob(
        self,
        prefix: str,
        continuation: str,
        *,
        raw: bool | None = None,
        unknown: Unknown | None = None,
        end: bool = False,
    ) -> float:
        """Returns the log-probability of `continuation` after `prefix`; with `end`, of the sentence then ending too."""
        before, words = map(self.segmenter(raw).line, strings([prefix, continuation], "a prefix and its continuation"))
        return next_words.continuation_logprobs(Scoring(self.scorer, unknown), before, [words], end)[0]

    def candidate_logprobs(
        self, prefix: str, words: Iterable[str], *, raw: bool | None = None, unknown: Unknown | None = None
    ) -> list[float]:
        """Returns the log-probability of each of `words` after one `prefix`. A word such as `don't` is tokenised."""
        segmenter = self.segmenter(raw)
        candidates = [next_words.word_tokens(self.scorer, segmenter, word) for word in strings(words, "words")]
        return next_words.candidate_logprobs(Scoring(self.scorer, unknown), self._words(prefix, raw), candidates)

    def next_logprobs(self, prefix: str | State = "", *, raw: bool | None = None) -> np.ndarray:
        """Returns the log-probability of each of `vocabulary.words` after `prefix`, which is text or a state."""
        if isinstance(prefix, State):
            return np.array(self.scorer.next_logprobs(self._steps(None).context_of(prefix))[0], np.float64)
        return next_words.logprobs_after(self.scorer, self._words(prefix, raw))

    def predict(
        self, prefix: str = "", top: int = 10, *, complete: bool = False, raw: bool | None = None
    ) -> results.Prediction:
        """Returns the `top` likeliest next words. With `complete`, the last word of `prefix` is half typed."""
        at_least(1, top=top)
        words = self._words(prefix, raw)
        typed = words.pop() if complete and words and not prefix[-1].isspace() else ""
        return next_words.likeliest(self.scorer, words, typed, top)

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
        length_penalty: float = 1.0,
        max_words: int = 100,
        allow_unk: bool = False,
        raw: bool | None = None,
    ) -> list[str]:
        """Returns `count` sentences that start with `prefix`: sampled, greedy at temperature 0, or from a `beam`.

        A beam search ranks sentences by their log-probability divided by `tokens ** length_penalty`.
        """
        at_least(1, count=count, beam=beam, max_words=max_words)
        at_least(0, seed=seed, length_penalty=length_penalty)
        words, sampler = self._words(prefix, raw), Sampler(temperature, top_k, top_p)
        if beam and sampler != Sampler():
            raise UserError("--beam does not sample, so it cannot go with --temperature, --top-k or --top-p")
        if not beam and length_penalty != 1:
            raise UserError("--length-penalty ranks the sentences of a beam search, so it needs --beam")
        decoder = Decoder(self.scorer, self.vocabulary.encode([words]), max_words, allow_unk)
        endings = decoder.beam(count, beam, length_penalty) if beam else decoder.sample(count, sampler, seed)
        return [" ".join(words + [self.vocabulary.words[id] for id in ending]) for ending in endings]

    def _words(self, prefix: str, raw: bool | None) -> list[str]:
        if not isinstance(prefix, str):
            raise UserError(f"a prefix is one string, with spaces between its words, not {prefix!r:.60}")
        return self.segmenter(raw).line(prefix)

    # Vectors

    def neighbors(self, word: str, top: int = 10) -> results.Neighbors:
        """Returns the words whose input vectors are nearest to that of `word`. A char-CNN model takes any string."""
        at_least(1, top=top)
        return embeddings.neighbors(self.neural("neighbors"), word, top)

    def embed(self, sentences: Iterable[str], *, raw: bool | None = None) -> list[results.Embedding]:
        """Returns, for each sentence, each token's input vector and the output of each layer after reading it."""
        return list(embeddings.embed(self.neural("embed"), map(self.segmenter(raw).lines, blocks_of(sentences))))

    def embed_file(
        self, text: Sources, out: PathLike, *, raw: bool | None = None, encoding: str = "utf-8"
    ) -> results.EmbeddedText:
        """Writes `tokens`, `sentence_ids`, `word_vectors` and `layers` [tokens, layers, width] to a new `.npz` file.

        If `out` ends in `.hdf5` or `.h5`, it has ELMo's layout: an array [layers + 1, tokens, width] for each line.
        """
        scorer, segmenter = self.neural("embed"), self.segmenter(raw)
        with new_file(out) as path:
            blocks = (segmenter.lines(records.lines) for records in read_documents(text, encoding))
            return embeddings.write_embeddings(embeddings.embed(scorer, blocks), path)
