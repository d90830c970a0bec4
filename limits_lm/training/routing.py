"""On the host: which rows a device must ask each owner for, and where each of its words will find its row."""

from typing import Any, NamedTuple

import numpy as np

from limits_lm.nn.feeds import Ragged, distinct

NO_ROW = np.iinfo(np.int32).max  # fills a bucket; it is past the end of every share


class Route(NamedTuple):
    """A *bucket* is the distinct rows wanted of one owner. Slot s of owner d's bucket is place `s * devices + d`."""

    buckets: Ragged  # [slots, devices]: row numbers within each owner's share
    places: list[Any]  # for each batch, the place of each of its ids; `None` if they are in order already


def route(ids_of_batches: list[Any], devices: int, rows_a_share: int) -> Route:
    """A row that several words or batches need is asked for once."""
    arrays = [ids.rows if isinstance(ids, Ragged) else ids for ids in ids_of_batches]
    most = sum(ids.limit if isinstance(ids, Ragged) else len(ids) for ids in ids_of_batches)
    rows, owners = np.divmod(np.concatenate(arrays), devices)
    keys, key_of_id = distinct(owners * rows_a_share + rows)
    owners, rows = np.divmod(keys, rows_a_share)
    sizes = np.bincount(owners, minlength=devices)
    places = (np.arange(len(keys)) - (np.cumsum(sizes) - sizes).take(owners)) * devices + owners
    buckets = np.full((sizes.max(), devices), NO_ROW, np.int32)
    buckets.put(places, rows)
    by_batch = np.split(
        places.astype(np.int32).take(key_of_id), np.cumsum([len(array) for array in arrays[:-1]], dtype=int)
    )
    return Route(
        Ragged(buckets, min(most, rows_a_share), NO_ROW),
        [
            Ragged(own, ids.limit) if isinstance(ids, Ragged) else own
            for ids, own in zip(ids_of_batches, by_batch, strict=True)
        ],
    )


def shared_route(ids: np.ndarray, devices: int, rows_a_share: int) -> Route:
    """For ids that are distinct already. One device takes them as they are, which spares it a copy of their rows."""
    return Route(Ragged(ids[:, None], len(ids)), [None]) if devices == 1 else route([ids], devices, rows_a_share)
