"""All that turns stored weights into a classifier, as plain data."""

from functools import cached_property
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from skipjax import codec
from skipjax._common.defaults import FIRST, FIRST_EDITION, departures
from skipjax._common.settings import Settings
from skipjax._common.user_code import Loader
from skipjax.data import Dataset
from skipjax.errors import SkipjaxError, first_line
from skipjax.models import Architecture, Inputs, LabelledGraph, ModelSpec, architecture_of
from skipjax.training import ShapedModel


class Blueprint(Settings):
    """A study's [model] table, one topology (None for the usual one) and the scaling (x - mean) / std.

    `source` is the digest of the user's model, if any, and `design` the version of a corrected design or the user's.
    """

    model: dict[str, Any]
    topology: str | None
    mean: list[float] = Field(min_length=1)
    std: list[PositiveFloat] = Field(min_length=1)
    input_shape: list[Annotated[int, Field(ge=1, le=2**24)]] = Field(min_length=1)
    classes: PositiveInt
    vocabulary: NonNegativeInt
    source: str | None
    design: int | str | None = None

    @property
    def name(self) -> str:
        return self.model.get("name", FIRST["sweep"]["model"]["name"])

    @property
    def choices(self) -> dict[str, Any]:
        """What may have been chosen by looking at the examples."""
        return self.model | self.model_dump(include={"topology", "mean", "std"}, exclude_none=True)


def _shortest_name(architecture: Architecture, topology: LabelledGraph) -> str | None:
    """A label such as "residual" is cheaper than its list of skips, if it names the same graph."""
    if topology.graph is None or topology.graph == architecture.topologies(None)[0].graph:
        return None
    try:
        is_name = [found.graph for found in architecture.topologies(topology.label)] == [topology.graph]
    except SkipjaxError:
        is_name = False
    return min(topology.label, topology.graph.name, key=len) if is_name else topology.graph.name


def model_table(model: ModelSpec, architecture: Architecture) -> dict[str, Any]:
    """The [model] table that makes this network under the first edition's defaults, whatever later ones say."""
    return architecture.departures | departures(model.model_dump(mode="json"), FIRST["sweep"]["model"])


def blueprint_of(model: ModelSpec, architecture: Architecture, topology: LabelledGraph, data: Dataset) -> Blueprint:
    return Blueprint(
        model=model_table(model, architecture),
        topology=_shortest_name(architecture, topology),
        mean=data.mean.tolist(),
        std=data.std.tolist(),
        input_shape=list(data.train.x.shape[1:]),
        classes=data.classes,
        vocabulary=data.vocabulary,
        source=architecture.identity(None).get("source"),
        design=architecture.identity(topology.graph).get("design"),
    )


class BlueprintNetwork(ShapedModel):
    """The network that a blueprint describes."""

    def __init__(self, blueprint: Blueprint, load: Loader) -> None:
        self.blueprint = blueprint
        architecture = architecture_of(
            ModelSpec.from_dict(blueprint.model | {"name": blueprint.name}), load, FIRST_EDITION
        )
        graph = architecture.stored_topology(blueprint.topology, blueprint.design).graph
        code = architecture.identity(graph)
        if (code.get("source"), code.get("design")) != (blueprint.source, blueprint.design):
            raise SkipjaxError("the model's code is not what was certified; restore its files as they were then")
        if {len(blueprint.mean), len(blueprint.std)} - {1, blueprint.input_shape[-1]}:
            raise SkipjaxError("the input scaling does not fit the inputs; get a good copy of the certificate")
        architecture.refuse_inputs(self.inputs, is_language=False)
        self.model = architecture.build(blueprint.classes, graph, self.inputs)
        try:
            _ = self.shapes
        except Exception as error:
            # The user's model can raise anything.
            raise SkipjaxError(
                f"the model cannot take examples of shape {self.inputs.shape} ({first_line(error)}); use one that can"
            ) from error

    @property
    def inputs(self) -> Inputs:
        return Inputs(tuple(self.blueprint.input_shape), self.blueprint.vocabulary)

    @property
    def classes(self) -> int:
        return self.blueprint.classes

    def refuse_too_large(self) -> None:
        codec.refuse_too_large([leaf.shape for leaf in jax.tree.leaves(self.shapes["params"])])

    @cached_property
    def untrained_state(self) -> dict[str, Any]:
        """The collections that no codeword holds, such as batch statistics, as they start from the seed 0."""
        if self.shapes.keys() == {"params"}:
            return {}
        # It may first be asked for while a program is traced, or in float64.
        with jax.ensure_compile_time_eval(), jax.enable_x64(False):
            variables = jax.jit(self.initial_variables)(jnp.uint32(0))
        return {name: collection for name, collection in variables.items() if name != "params"}

    def scaled(self, x: jax.Array, dtype: Any) -> jax.Array:
        if self.blueprint.vocabulary:
            return x
        return (x.astype(dtype) - np.array(self.blueprint.mean, dtype)) / np.array(self.blueprint.std, dtype)

    def logits(self, variables: Any, x: jax.Array) -> jax.Array:
        """For inputs as the data holds them, in the precision of the weights."""
        return self.outputs(variables, self.scaled(x, jax.tree.leaves(variables["params"])[0].dtype))

    def from_params(self, params: Any, x: jax.Array) -> jax.Array:
        return self.logits({"params": params, **self.untrained_state}, x)
