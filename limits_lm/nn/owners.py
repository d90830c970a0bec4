"""What devices send each other inside a compiled function. With one device, nothing is sent.

Every weight is dealt among the devices, and each holds its *share*. Row r of a table is row `r // count` of the share
of device `r % count`: ids are sorted by frequency, so this spreads the common words evenly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from limits_lm.nn.weights import Lookup, Rows, Weights

AXIS = "devices"


@dataclass(frozen=True)
class Owners:
    count: int = 1
    wire_dtype: str = "float32"  # of values that are sent `rounded`

    def _send(self, collective: Callable[[Array], Array], values: Array, rounded: bool) -> Array:
        if not rounded or self.wire_dtype == "float32":
            return collective(values)
        # As bits, so that no compiler widens them again before they travel.
        bits = lax.bitcast_convert_type(values.astype(self.wire_dtype), jnp.uint16)
        return lax.bitcast_convert_type(collective(bits), self.wire_dtype).astype(jnp.float32)

    def swap(self, values: Array, rounded: bool = False) -> Array:
        """Sends `values[d]` to device d. Row d of the result is what device d sent here."""
        if self.count == 1:
            return values
        return self._send(lambda sent: lax.all_to_all(sent, AXIS, 0, 0, tiled=True), values, rounded)

    def collect(self, values: Array, rounded: bool = False) -> Array:
        """Every device's values, on a new first axis."""
        if self.count == 1:
            return values[None]
        return self._send(lambda sent: lax.all_gather(sent, AXIS), values, rounded)

    def reduce_scatter(self, values: Array, rounded: bool = False) -> Array:
        """On device d, the sum of all devices' `values[d]`. The sum is in float32, however the terms travel."""
        return self.swap(values, rounded).sum(axis=0)

    def total(self, values: Array) -> Array:
        return values if self.count == 1 else lax.psum(values, AXIS)

    def index(self) -> Array | int:
        return 0 if self.count == 1 else lax.axis_index(AXIS)

    # A dense weight is flattened and cut into equal shares. Vectors, such as biases, are small and never rounded.

    def whole(self, share: Array, shape: tuple[int, ...]) -> Array:
        return self.collect(share, rounded=len(shape) > 1).ravel()[: math.prod(shape)].reshape(shape)

    def shares(self, whole: Array) -> Array:
        return jnp.pad(whole.ravel(), (0, -whole.size % self.count)).reshape(self.count, -1)

    def own_share(self, whole: Array) -> Array:
        return self.shares(whole)[self.index()]

    def summed_share(self, whole: Array) -> Array:
        return self.reduce_scatter(self.shares(whole), rounded=whole.ndim > 1)

    # For scoring. Each device has tokens of its own, and works on all devices' tokens with the rows that it owns.

    def rows(self, shares: Weights, lookups: dict[str, Lookup]) -> Rows:
        """Every owner answers every id, with zeros if the row is not its own. Training has a thriftier way."""

        def fetch(share: Array, ids: Array) -> Array:
            if self.count == 1:
                return share[ids]
            rows, owners = jnp.divmod(self.collect(ids), self.count)
            is_own = (owners == self.index()).reshape(*rows.shape, *[1] * (share.ndim - 1))
            return self.reduce_scatter(jnp.where(is_own, share[rows], 0))

        return {
            key: {table: fetch(shares[table], jnp.asarray(lookup.ids)) for table in lookup.tables}
            for key, lookup in lookups.items()
        }

    def _by_owner(self, function: Callable[[Array], Array], hidden: Array) -> Array:
        results = function(self.collect(hidden).reshape(-1, hidden.shape[1]))
        return self.swap(results.reshape(self.count, len(hidden), *results.shape[1:]))

    def log_sum_exp(self, over_own_rows: Callable[[Array], Array], hidden: Array) -> Array:
        """Each owner sums over its own rows, and only the logarithm of that sum travels."""
        sums = self._by_owner(over_own_rows, hidden)
        return sums[0] if self.count == 1 else jax.nn.logsumexp(sums, axis=0)

    def columns(self, of_own_rows: Callable[[Array], Array], hidden: Array, rows: int) -> Array:
        """[tokens, rows], from a function that gives a column for each row of a share."""
        return self._by_owner(of_own_rows, hidden).transpose(1, 2, 0).reshape(len(hidden), -1)[:, :rows]
