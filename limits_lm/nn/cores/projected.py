"""What the built-in cores share: many cells, whose output is projected to a narrower width."""

from typing import Annotated

from jax import Array
from pydantic import PositiveInt

from limits_lm.nn.arithmetic import Matmul
from limits_lm.nn.cores.base import CoreSpec, Layer


class ProjectedSpec(CoreSpec):
    cells: Annotated[PositiveInt, "The number of cells in a layer."] = 2048
    projection: Annotated[bool, "Without it, a layer's output is `core.cells` wide."] = True

    @property
    def output_width(self) -> int:
        return self.width if self.projection else self.cells


class ProjectedLayer[SpecT: ProjectedSpec](Layer):
    spec: SpecT
    inputs: int
    matmul: Matmul

    def setup(self) -> None:
        self.cells = self.spec.cells
        self.projection = self.matrix("projection", self.cells, self.spec.width) if self.spec.projection else None

    def project(self, activations: Array) -> Array:
        return activations if self.projection is None else self.matmul(activations, self.projection)
