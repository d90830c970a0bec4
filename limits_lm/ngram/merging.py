"""A linear mixture of back-off models, written as one back-off model.

Each n-gram that any member lists gets its exact probability in the mixture. The others are reached by backing off,
which only comes close to the mixture, because each member would have backed off by a weight of its own.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from limits_lm.ngram.backoffs import normalised
from limits_lm.ngram.building import Builder
from limits_lm.ngram.table import Ngrams, Table, refuse_too_many


class Ingredient(NamedTuple):
    table: Table
    weight: float
    ids: np.ndarray  # the table's id for each word of the mixture
    log_portions: np.ndarray  # of that id's probability, for each word of the mixture
    mixture_ids: np.ndarray  # for each of the table's words


def _mixed_logprobs(ingredients: Sequence[Ingredient], columns: np.ndarray) -> np.ndarray:
    each = [
        np.log(weight) + log_portions[columns[-1]] + table.logprobs_of(ids[columns[-table.order :]])
        for table, weight, ids, log_portions, _ in ingredients
    ]
    return np.logaddexp.reduce(each)


def _listed(ingredients: Sequence[Ingredient], n: int, source: tuple[Ingredient, slice]) -> Ngrams:
    member, block = source
    columns = member.mixture_ids[member.table.ngrams(n, block).columns]
    return Ngrams(columns, _mixed_logprobs(ingredients, columns), np.zeros(columns.shape[1]))


def merged(ingredients: Sequence[Ingredient]) -> Table:
    words = len(ingredients[0].ids)
    capacity = words + sum(sum(member.table.sizes[1:]) for member in ingredients)
    refuse_too_many(capacity, "the mixture")
    builder = Builder(_mixed_logprobs(ingredients, np.arange(words)[None]), np.zeros(words), capacity)
    for n in range(2, max(member.table.order for member in ingredients) + 1):
        deep = [member for member in ingredients if member.table.order >= n]
        sources = [(member, block) for member in deep for block in member.table.blocks(n)]
        builder.add_order(functools.partial(_listed, ingredients, n), sources)
    return normalised(builder.finish())
