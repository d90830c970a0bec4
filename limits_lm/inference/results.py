"""What the public functions return. Each result is a plain dictionary, with the keys that `--json` prints."""

from typing import Any, NotRequired, TypedDict

import numpy as np


class Evaluation(TypedDict):
    """How well a model predicts a text. `tokens` counts every word and each `</S>`, and `oov` the unknown ones.

    In `perplexity` an unknown word gets the whole probability of `<UNK>`, and `perplexity_known` leaves such words out.
    In `bits_per_byte` it also pays for its spelling, so that figure compares across vocabularies. A bidirectional model
    also has a `backward_perplexity`, unless the figures are estimated from a sample.
    """

    perplexity: float
    perplexity_known: float
    bits_per_byte: float
    sentences: int
    tokens: int
    oov: int
    oov_share: float
    backward_perplexity: NotRequired[float]
    raw_perplexity: NotRequired[float]
    perplexity_interval: NotRequired[list[float]]
    sampled_tokens: NotRequired[int]


class DocumentScore(TypedDict):
    """The score of all the sentences of a document. `record` counts the documents from 1."""

    record: int
    id: NotRequired[Any]
    logprob_nats: float
    perplexity: float
    bits_per_byte: float
    sentences: int
    tokens: int
    oov: int


class Filtered(TypedDict):
    """How many records were read and kept, and the highest `bits_per_byte` among the kept ones."""

    records: int
    kept: int
    max_bits_per_byte: float | None


class Surprisal(TypedDict):
    """Of one word or region. The entropy is that of the prediction of its first token, and None if it has no token."""

    surprisal_bits: float
    entropy_bits: float | None
    oov: int


class Accuracy(TypedDict):
    """The share of pairs whose good sentence is the likelier. A tie is counted apart, and is not correct."""

    accuracy: float
    pairs: int
    correct: int
    ties: int


class PairsAccuracy(Accuracy):
    """The accuracy over all pairs, and for each phenomenon."""

    phenomena: dict[str, Accuracy]


class Prediction(TypedDict):
    """Next words, the likeliest first."""

    words: list[str]
    logprobs_nats: list[float]


class Neighbors(TypedDict):
    """Words of the vocabulary, the nearest first."""

    words: list[str]
    cosines: list[float]


class Embedding(TypedDict):
    """A sentence's `tokens` (`<S>` first), `word_vectors` [tokens, width] and `layers` [layers, tokens, width].

    A bidirectional model's `layers` are twice as wide: the forward core's output, and then the backward core's.
    """

    tokens: list[str]
    word_vectors: np.ndarray
    layers: np.ndarray


class EmbeddedText(TypedDict):
    """How much was written to a file of vectors."""

    sentences: int
    tokens: int


class WordVectors(TypedDict):
    """How many words a file of word vectors has, and how wide each vector is."""

    words: int
    width: int


class EnsembleWeights(TypedDict):
    """The members' weights, in the order given. Fitted weights come with perplexities on the text of the fit."""

    weights: list[float]
    fit_perplexity: NotRequired[float]
    member_perplexities: NotRequired[list[float]]


class ComparisonSummary(TypedDict):
    """One model's row in a comparison. `interval` is the perplexity's 95% interval."""

    kind: str
    parameters: int
    vocab_size: int
    perplexity: float
    interval: list[float]
    tokens: int
    oov: int
    training_seconds: float | None


class ModelInfo(TypedDict):
    """What a model is, and how it was made. The optional keys depend on its kind and on what was recorded."""

    kind: str
    parameters: int
    vocab_size: int
    config: NotRequired[dict[str, Any]]
    order: NotRequired[int]
    ngrams: NotRequired[list[int]]
    weights: NotRequired[list[float]]
    members: NotRequired[list[dict[str, Any]]]
    data: NotRequired[dict[str, Any]]
    training: NotRequired[dict[str, Any]]
    measured: NotRequired[dict[str, Any]]
