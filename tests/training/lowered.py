"""Lowers the real step at the paper's size, without allocating it, and prints what the compiler says of it.

JAX_NUM_CPU_DEVICES=8 python -m tests.training.lowered PRESET
"""

import json
import math
import sys

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir

from limits_lm.config import preset_settings
from limits_lm.nn import devices
from limits_lm.nn.config import config_from
from limits_lm.nn.model import Blueprint
from limits_lm.training import needs
from limits_lm.training.step import Step


def operations(parent):
    for operation in (child.operation for region in parent.regions for block in region for child in block):
        yield operation
        yield from operations(operation)


def sent_bytes(operation, count):
    """By one device, if the operation is a collective in a ring."""
    name, others = operation.name.removeprefix("stablehlo."), (count - 1) / count
    assert not name.startswith("collective"), "it would go uncounted"
    times = {"all_to_all": others, "reduce_scatter": others, "all_gather": count - 1, "all_reduce": 2 * others}
    sizes = (math.prod(value.type.shape) * value.type.element_type.width / 8 for value in operation.operands)
    return times[name] * sum(sizes) if name in times else 0


if __name__ == "__main__":
    count, counts = jax.device_count(), np.zeros(needs.BENCHMARK_WORDS, np.int64)
    step = Step(Blueprint(config_from(preset_settings(sys.argv[1], 0)), counts, "bfloat16"), 128 * count, count)
    one_device = needs.usual_arguments(step, needs.benchmark_like_text(1 << 21))
    arguments = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape), leaf.dtype), one_device)
    program = devices.parallel(step, in_axes=0, out_axes=(0, None), donate=(0,))
    cuda = jax.export.export(jax.jit(program, donate_argnums=0), platforms=["cuda"])(*arguments).mlir_module()
    memory, share = program.lower(*arguments).compile().memory_analysis(), one_device[0]["weights/head/vectors"]
    with mlir.make_ir_context():
        module = ir.Module.parse(cuda)
        lowered = [operation for operation in operations(module.operation) if operation.name.startswith("stablehlo.")]
        facts = {
            "sent_bytes": sum(sent_bytes(operation, count) for operation in lowered),
            "operations": sorted({operation.name.removeprefix("stablehlo.") for operation in lowered}),
            "as_large_as_a_share": [
                operation.name.removeprefix("stablehlo.")
                for operation in lowered
                if any(math.prod(result.type.shape) >= share.size for result in operation.results)
            ],
            "held_bytes": memory.argument_size_in_bytes,
            "share_bytes": sum(leaf.size * leaf.dtype.itemsize for leaf in one_device[0].values()),
            "reused_bytes": memory.alias_size_in_bytes,
            "scratch_bytes": memory.temp_size_in_bytes,
        }
    print(json.dumps(facts))
