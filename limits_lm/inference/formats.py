"""The output of `limits-lm score` for a block of records, in our own format and in those that other tools read."""

import csv
import io
import json
import math
from collections.abc import Iterable
from typing import Literal

from limits_lm.inference.documents import document_scores
from limits_lm.inference.scores import Score, Scoring
from limits_lm.text.reading import Lines
from limits_lm.text.records import Records
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.tokenising import START, UNKNOWN

Format = Literal["jsonl", "lm-zoo", "kaldi"]
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode  # a Parquet file's ids may be dates or UUIDs


def json_lines(scoring: Scoring, segmenter: Segmenter, records: Records, first: int) -> str:
    if records.are_documents:
        rows: Iterable[object] = document_scores(scoring, segmenter, records, first)
    else:
        rows = map(Score.as_dict, scoring.scores(segmenter.lines(records.lines)))
    return "".join([_as_json(row) + "\n" for row in rows])


def lm_zoo_table(scoring: Scoring, segmenter: Segmenter, records: Records, first: int) -> str:
    """Surprisals in bits, quoted as pandas expects. `<S>` has a row, and unknown words are shown as `<UNK>`.

    Tokens are otherwise exact, even those that a spreadsheet would take for a formula: SyntaxGym matches them.
    """
    out = io.StringIO()
    writer = csv.writer(out, delimiter="\t", lineterminator="\n")
    for sentence_id, score in enumerate(scoring.scores(segmenter.lines(records.lines)), first):
        tokens = [UNKNOWN if unknown else token for token, unknown in zip(score.tokens, score.unknown, strict=True)]
        bits = [-nats / math.log(2) for nats in score.token_logprobs_nats]
        rows = enumerate(zip([START, *tokens], [0.0, *bits], strict=True), 1)
        writer.writerows((sentence_id, index, token, f"{value:.6f}") for index, (token, value) in rows)
    return out.getvalue()


def kaldi_costs(scoring: Scoring, segmenter: Segmenter, records: Records, first: int) -> str:
    """Each line is a key and a hypothesis, and becomes the key and a cost in nats."""
    keys, hypotheses = zip(*([*line.split(None, 1), "", ""][:2] for line in records.texts), strict=True)
    scores = scoring.scores(segmenter.lines(Lines(list(hypotheses), records.source, records.numbers[0])))
    return "".join(
        f"{key} {-score.logprob_nats:.6f}\n" if key else "\n" for key, score in zip(keys, scores, strict=True)
    )


WRITERS = {"jsonl": json_lines, "lm-zoo": lm_zoo_table, "kaldi": kaldi_costs}
HEADERS = {"lm-zoo": ["sentence_id\ttoken_id\ttoken\tsurprisal\n"]}
