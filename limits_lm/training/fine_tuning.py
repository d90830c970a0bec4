"""Starting from a trained model: it keeps all of its words, gains the new text's, and its weights carry over."""

import itertools
import logging
from collections.abc import Callable, Iterator

import numpy as np

from limits_lm.errors import UserError
from limits_lm.inference.locating import locate
from limits_lm.inference.neural_loading import StoredModel, neural_manifest, read_neural
from limits_lm.nn.config import Config, settings_of
from limits_lm.nn.model import Blueprint
from limits_lm.nn.weights import Table
from limits_lm.storage.outputs import PathLike
from limits_lm.storage.pieces import Piece, Source, as_index
from limits_lm.text.corpus import Corpus
from limits_lm.text.vocabulary import SPECIALS, UNKNOWN_ID, Vocabulary

log = logging.getLogger(__name__)


def read_origin[T](model: PathLike, use: Callable[[StoredModel], T]) -> T:
    path = locate(model)
    if not (manifest := neural_manifest(path)):
        raise UserError(f"--init-from needs a neural model, which {model} is not")
    return read_neural(path, manifest, Vocabulary.load(path), use)


def _misfits(origin: Config, config: Config, section: str) -> list[str]:
    """The differences in one part that change what its weights mean."""
    spec = getattr(config, section)
    fixed = settings_of(spec, section, f"{section}.kind").keys() - {f"{section}.{name}" for name in spec.adjustable}
    return [phrase for key, phrase in origin.differences(config).items() if key in fixed]


def counts_in(corpus: Corpus, vocabulary: Vocabulary) -> np.ndarray:
    """Of each word of a vocabulary that need not be the corpus's own, in the training text."""
    ids, blocks = vocabulary.lexicon_of(corpus.lexicon.words).ids, corpus.splits["train"].blocks(1 << 22)
    return np.asarray(sum(np.bincount(ids[block], minlength=len(vocabulary)) for block in blocks))


def tuned(origin: StoredModel, config: Config, corpus: Corpus) -> tuple[Config, Vocabulary]:
    """The settings and the vocabulary of the new run. The head may change; what lies under it may not."""
    old_config, old = origin.blueprint.config, origin.vocabulary
    if misfits := _misfits(old_config, config, "encoder") + _misfits(old_config, config, "core"):
        raise UserError(f"the --init-from model does not fit these settings: its {'; its '.join(misfits)}")
    union = Vocabulary(old.words + [word for word in corpus.vocabulary.words if word not in old.index])
    union.counts = counts_in(corpus, union)
    log.info("the model keeps its %s words, and gains %s", f"{len(old):,}", f"{len(union) - len(old):,}")
    if config.head.ranks_words and type(config.head) is type(old_config.head):
        union.counts[: len(old)] = old.counts
        return config.model_copy(update={"head": config.head.extended(old_config.head, len(old), len(union))}), union
    union.counts[: len(old)] += old.counts
    order = np.append(
        np.arange(len(SPECIALS)), len(SPECIALS) + np.argsort(-union.counts[len(SPECIALS) :], kind="stable")
    )
    return config, Vocabulary([union.words[id] for id in order.tolist()], union.counts[order])


def _by_word(old: Source, table: Table, origin: Vocabulary, vocabulary: Vocabulary) -> Source:
    """Each word keeps its row. New words start as `<UNK>` did, and share its probability by their counts."""
    new_ids = vocabulary.lookup(origin.words)
    heirs = np.append(UNKNOWN_ID, np.flatnonzero(origin.lookup(vocabulary.words) < 0))
    masses = vocabulary.counts[heirs] + 1.0
    # `<UNK>` keeps at least half, since other text has unknown words even if the new text has none.
    masses[0] = max(masses[0] - origin.counts[UNKNOWN_ID], masses[1:].sum(), 1)

    def pieces(wanted: object) -> Iterator[Piece]:
        for rows, values in old.pieces(None):
            yield Piece(new_ids[as_index(rows)], values)  # a row whose word is gone has the id -1, and no taker
            if UNKNOWN_ID in rows:
                unknown = values[list(rows[: UNKNOWN_ID + 1]).index(UNKNOWN_ID)]
        shares = np.log(masses / masses.sum()) if table.is_bias else 0
        yield Piece(heirs, np.broadcast_to(unknown + shares, (len(heirs), *table.shape[1:])))

    return Source(table.shape, pieces)


def _with_more_rows(old: Source, initial: Source, is_table: bool) -> Source:
    if is_table:
        return Source(initial.shape, lambda wanted: itertools.chain(initial.pieces(wanted), old.pieces(wanted)))
    return Source.of(np.concatenate([old.whole(), initial.whole()[old.shape[0] :]]))


def carried_weights(
    origin: StoredModel, blueprint: Blueprint, vocabulary: Vocabulary, initial: dict[str, Source]
) -> dict[str, Source]:
    """Weights carry over by name, and table rows by word. What has no counterpart is taken from `initial`."""
    old, network = dict(origin.weights), blueprint.network
    # A table that was tied to the head has another name under another head.
    for ours, theirs in zip(network.encoder.tables(), origin.blueprint.network.encoder.tables(), strict=True):
        old.setdefault(ours.name, old[theirs.name])
    growing: set[str] = set()
    if blueprint.config.head.ranks_words:
        growing = network.head.declared().keys() | {table.name for table in network.head.tables()}
        same_ranks = vocabulary.words[: len(origin.vocabulary)] == origin.vocabulary.words
        if not same_ranks or _misfits(origin.blueprint.config, blueprint.config, "head"):
            old = {name: weight for name, weight in old.items() if name not in growing}

    def carried(name: str) -> Source | None:
        shape, table = initial[name].shape, blueprint.tables.get(name)
        if name not in old or old[name].shape[1:] != shape[1:]:
            return None
        if table and table.by_word:
            return _by_word(old[name], table, origin.vocabulary, vocabulary)
        if old[name].shape == shape:
            return old[name]
        return _with_more_rows(old[name], initial[name], bool(table)) if name in growing else None

    weights = {name: weight for name in initial if (weight := carried(name))}
    if fresh := [name for name in initial if name not in weights]:
        log.warning("these weights of the head start afresh: %s", ", ".join(fresh))
    return initial | weights
