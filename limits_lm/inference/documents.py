"""One score for each document, however many lines and sentences it has."""

import itertools
from collections.abc import Iterator

import numpy as np

from limits_lm.inference.perplexity import bits_per_byte, perplexity, text_bytes
from limits_lm.inference.results import DocumentScore
from limits_lm.inference.scores import Scoring
from limits_lm.text.records import Records
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.tokenising import Sentences

_CHARACTERS_AT_ONCE = 1 << 20


def _batches(segmenter: Segmenter, records: Records) -> Iterator[list[Sentences]]:
    """The sentences of each record, for a bounded amount of text at a time."""
    if not records.are_documents:
        yield [[words] for words in segmenter.lines(records.lines)]
        return
    batch, characters = [], 0
    for text, number in zip(records.texts, records.numbers, strict=True):
        # An empty document counts as an empty sentence, as a blank line does.
        batch.append(segmenter.document(text, f"{records.source}, record {number}") or [[]])
        if (characters := characters + len(text)) >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def document_scores(scoring: Scoring, segmenter: Segmenter, records: Records, first: int) -> Iterator[DocumentScore]:
    """Each sentence is scored on its own. A line of a text file is a document of one sentence."""
    numbers, ids = itertools.count(first), iter(records.ids or ())
    for documents in _batches(segmenter, records):
        sentences = list(itertools.chain.from_iterable(documents))
        each = [(score.logprob_nats, score.oov) for score in scoring.scores(sentences)]
        sizes = np.fromiter(map(len, documents), np.int64)
        totals = np.add.reduceat(np.array(each), np.cumsum(sizes) - sizes)
        for document, (logprob, oov) in zip(documents, totals.tolist(), strict=True):
            tokens, own_id = sum(map(len, document)) + len(document), next(ids, None)
            row: DocumentScore = {
                "record": next(numbers),
                "id": own_id,
                "logprob_nats": logprob,
                "perplexity": perplexity(logprob, tokens),
                "bits_per_byte": bits_per_byte(logprob, text_bytes(document)),
                "sentences": len(document),
                "tokens": tokens,
                "oov": int(oov),
            }
            if own_id is None:
                del row["id"]
            yield row
