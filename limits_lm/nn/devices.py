"""`jax.pmap`, and arrays that are dealt among devices."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from limits_lm.nn import runtime
from limits_lm.nn.owners import AXIS
from limits_lm.storage.pieces import Piece, Source, row_blocks

_BYTES_WORTH_RELEASING = 1 << 20  # releasing walks the whole heap, however little there is to give back


def parallel(function: Callable[..., Any], in_axes: Any, out_axes: Any, donate: tuple[int, ...] = ()) -> Any:
    """Runs `function` on every device of every host. An axis of `None` marks what is the same on all."""
    return jax.pmap(function, AXIS, in_axes=in_axes, out_axes=out_axes, donate_argnums=donate)


def local_numbers() -> range:
    """The places of this host's devices among all of them."""
    count = jax.local_device_count()
    return range(jax.process_index() * count, (jax.process_index() + 1) * count)


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (AXIS,)), PartitionSpec(*axes))


def copied(arrays: Any) -> Any:
    """A copy on each of this host's devices."""
    return jax.device_put(arrays, _sharding() if jax.device_count() > 1 else jax.local_devices()[0])


def local_parts(array: jax.Array) -> list[jax.Array]:
    """What each of this host's devices holds, in their order."""
    held = {shard.device: shard.data for shard in array.addressable_shards}
    return [held[device] for device in jax.local_devices()]


def joined(shares: list[Any], donatable: bool = False) -> jax.Array:
    """One array whose first axis runs over this host's devices. It empties `shares`, to free them as it goes."""
    placed = []
    for device in jax.local_devices():
        values = shares.pop(0)[None]
        share = jax.device_put(values, device)
        # A CPU shares NumPy's buffer if it is aligned, whatever `may_alias` says. A shared one cannot be donated,
        # and the first step would copy all tables at once.
        if donatable and share.unsafe_buffer_pointer() == values.ctypes.data:
            share = jax.numpy.copy(share)
        placed.append(share.block_until_ready())
    return jax.make_array_from_single_device_arrays((len(placed), *placed[0].shape[1:]), _sharding(AXIS), placed)


@dataclass(frozen=True)
class Dealing:
    """How an array is cut into a share for each device. Shares are equally long; zeros fill what is left over."""

    shape: tuple[int, ...]
    share_shape: tuple[int, ...]
    stride: int = 1
    flattened: bool = False
    dtype: Any = np.float32

    @classmethod
    def of_table(cls, shape: tuple[int, ...], devices: int) -> Dealing:
        return cls(shape, (-(-shape[0] // devices), *shape[1:]), stride=devices)

    @classmethod
    def of_dense(cls, shape: tuple[int, ...], devices: int) -> Dealing:
        return cls(shape, (-(-math.prod(shape) // devices),), flattened=True)

    def rows(self, device: int) -> range:
        every, length = range(math.prod(self.shape) if self.flattened else self.shape[0]), self.share_shape[0]
        return every[device :: self.stride] if self.stride > 1 else every[device * length : (device + 1) * length]

    def place(self, source: Source, donatable: bool = False) -> jax.Array:
        """Reads this host's shares onto its devices. The host never holds other hosts' rows of a table."""
        if self.flattened:
            source = Source.of(source.whole().reshape(-1))
        shares = source.take([self.rows(device) for device in local_numbers()], self.share_shape[0], self.dtype)
        array = joined(shares, donatable)
        if array.nbytes >= _BYTES_WORTH_RELEASING:
            runtime.release_freed_memory()  # what reading left behind
        return array

    def source(self, array: jax.Array, snapshot: bool = False) -> Source:
        """This host's shares. A `snapshot` is copied now, so that the devices may go on changing the array."""
        parts: Sequence[Any] = [np.array(part) if snapshot else part for part in local_parts(array)]

        def pieces(wanted: object) -> Iterator[Piece]:
            for device, part in zip(local_numbers(), parts, strict=True):
                # Through a fresh handle, so that an accelerator's copy on the host is not kept with the array.
                rows, values = self.rows(device), np.asarray(part if snapshot else jax.device_put(part))[0]
                for block in row_blocks((len(rows), *self.share_shape[1:])):
                    yield Piece(rows[block.start : block.stop], values[block.start : block.stop])

        return Source(self.shape, pieces)
