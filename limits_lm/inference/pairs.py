"""Minimal pairs in BLiMP's format."""

import unicodedata
from pathlib import Path

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.results import Accuracy, PairsAccuracy
from limits_lm.text.reading import numbered_lines
from limits_lm.text.records import json_record
from limits_lm.text.sources import Sources, find_sources

TIE_NATS = 1e-4  # the precision to which scores are promised


def read_pairs(files: Sources, encoding: str) -> tuple[list[str], list[str]]:
    """Each pair's phenomenon (its `UID`, or else its file's name), and the sentences: good, bad, good, bad."""
    phenomena, sentences = [], []
    for file in find_sources(files):
        for where, text in numbered_lines(file, encoding):
            record = json_record(text, where, "sentence_good", "sentence_bad")
            phenomena.append(unicodedata.normalize("NFC", str(record.get("UID") or Path(file).stem).strip()))
            sentences += [record["sentence_good"], record["sentence_bad"]]
            if not all(sentence.strip() for sentence in sentences[-2:]):
                raise UserError(f"{where}: a sentence of the pair is empty")
    if not phenomena:
        raise UserError("the files hold no pairs")
    return phenomena, sentences


def accuracy(phenomena: list[str], margins: np.ndarray) -> PairsAccuracy:
    """`margins` are by how many nats each pair's good sentence beats its bad one."""

    def tally(margins: np.ndarray) -> Accuracy:
        correct, ties = int((margins > TIE_NATS).sum()), int((np.abs(margins) <= TIE_NATS).sum())
        return {"accuracy": correct / len(margins), "pairs": len(margins), "correct": correct, "ties": ties}

    names, owners = np.unique(phenomena, return_inverse=True)
    return {
        **tally(margins),
        "phenomena": {str(name): tally(margins[owners == index]) for index, name in enumerate(names)},
    }
