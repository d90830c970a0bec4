"""`jax.pmap`, and arrays that live on all of a host's devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from limits_lm.nn import runtime
from limits_lm.training.step import AXIS, Step


def parallel(step: Step) -> Any:
    """The state has no device axis and is updated in place; the carry and the feed have one."""
    return jax.pmap(step, AXIS, in_axes=(None, 0, 0), out_axes=(None, 0, None), donate_argnums=(0,))


def _everywhere(devices: list[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec())


def on_local_devices() -> NamedSharding:
    return _everywhere(jax.local_devices())


def on_all_devices() -> NamedSharding:
    return _everywhere(jax.devices())


def replicate(array: np.ndarray) -> jax.Array:
    runtime.release_freed_memory()  # what reading the array left behind
    placed = jax.device_put(array, on_local_devices())
    # A CPU shares NumPy's buffer if it is aligned, whatever `may_alias` says. A shared one cannot be donated,
    # and the first step would copy all tables at once.
    if placed.addressable_data(0).unsafe_buffer_pointer() == array.ctypes.data:
        placed = run_replicated(jax.numpy.copy, placed)
    return jax.block_until_ready(placed)


def run_replicated(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.jit(function, out_shardings=on_local_devices())(*arguments)


def viewed(array: jax.Array, sharding: NamedSharding) -> jax.Array:
    """The same replicated buffers, seen as this host's or as all hosts'. Nothing is copied."""
    return jax.make_array_from_single_device_arrays(
        array.shape, sharding, [shard.data for shard in array.addressable_shards]
    )


def copies(weights: dict[str, jax.Array]) -> list[dict[str, jax.Array]]:
    """Each local device's own copy."""
    return [
        {name: array.addressable_shards[index].data for name, array in weights.items()}
        for index in range(jax.local_device_count())
    ]


def split(array: np.ndarray) -> jax.Array:
    """One row to each local device."""
    return jax.device_put(array, NamedSharding(on_local_devices().mesh, PartitionSpec(AXIS)))
