"""One network, or several seeds of it together, with the encoding of its inputs."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from skipjax.data import Encoded, Encoding, encode
from skipjax.errors import SkipjaxError
from skipjax.models import Inputs
from skipjax.prediction.exporting import write_export
from skipjax.prediction.predicted import Predicted, predicted
from skipjax.training import ShapedModel

logger = logging.getLogger("skipjax")
_EXAMPLES_PER_PASS = {"table": 1024, "features": 1024, "images": 128, "tokens": 32, "text": 8}
_MOST_VALUES = 2**30


class EncodedNetwork(ShapedModel):
    """A model that takes inputs as its encoding leaves them: not yet scaled."""

    def __init__(self, model: nn.Module, encoding: Encoding) -> None:
        self.model, self.encoding = model, encoding

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.encoding.input_shape, self.encoding.vocabulary)

    @property
    def classes(self) -> int:
        return len(self.encoding.names)

    def unscaled_outputs(self, variables: Any, x: Array, lengths: Array | None = None) -> Array:
        """A language model's are those after each row's last real token."""
        mean, std = (np.array(values, np.float32) for values in (self.encoding.mean, self.encoding.std))
        outputs = self.outputs(variables, x if self.encoding.vocabulary else (x.astype(np.float32) - mean) * (1 / std))
        if lengths is not None:
            outputs = jnp.take_along_axis(outputs, (lengths - 1)[:, None, None], axis=1)[:, 0]
        return (outputs[:, None] if outputs.ndim == 1 else outputs).astype(np.float32)

    def answers(self, variables: Any, x: Array, lengths: Array | None = None) -> Array:
        """Probabilities, or values in the target's units."""
        encoding, outputs = self.encoding, self.unscaled_outputs(variables, x, lengths)
        if encoding.has_classes:
            return jax.nn.softmax(outputs)
        if encoding.target_mean is None:
            return outputs
        return outputs * np.array(encoding.target_std, np.float32) + np.array(encoding.target_mean, np.float32)


class Predictor:
    """Applies trained weights to raw inputs. Several seeds' probabilities or values are averaged.

    Attributes:
        label: which networks these are, in words.
        weights: each seed's Flax variables, by the name of its run.
        encoding: how raw inputs become the network's.
    """

    def __init__(self, model: nn.Module, weights: Mapping[str, Any], encoding: Encoding, label: str) -> None:
        """For skipjax's own use. Call `Results.predictor`.

        Args:
            model: the network.
            weights: each seed's variables, by a name.
            encoding: that of the training data.
            label: which networks these are.
        """
        self.weights, self.encoding, self.label = dict(weights), encoding, label
        self._network = EncodedNetwork(model, encoding)
        self._answers, self._outputs = jax.jit(self._network.answers), jax.jit(self._network.unscaled_outputs)

    def predict(self, inputs: Any, *, decimal: str | None = None) -> Predicted:
        """Give each input's class and probabilities, or its value in the target's units.

        Args:
            inputs: a file or a folder; a pandas table, with its columns in any order; a list of images, of their files
                or of texts; or an array with a row for each input.
            decimal: "point" or "comma", for a table that could be read either way.

        Returns:
            The predictions, as arrays and as a table. Anything unusual about the inputs is also logged as a warning.
        """
        encoded = self.encode(inputs, decimal=decimal)
        return predicted(self.answers(encoded), encoded, self.encoding)

    def encode(self, inputs: Any, *, decimal: str | None = None) -> Encoded:
        """For skipjax's own use.

        Args:
            inputs: as for `predict`.
            decimal: as for `predict`.

        Returns:
            The inputs as the training data was held.
        """
        encoded = encode(inputs, self.encoding, decimal)
        for note in encoded.notes:
            logger.warning(note)
        return encoded

    def answers(self, inputs: Encoded, run: str | None = None) -> np.ndarray:
        """For skipjax's own use.

        Args:
            inputs: from `encode`.
            run: one of `weights`. By default, the mean of them all.

        Returns:
            A row of probabilities or values for each input.
        """
        runs = [run] if run else list(self.weights)
        total = np.float32(0)
        for name in runs:
            total = total + self._in_batches(self._answers, self.weights[name], inputs) / np.float32(len(runs))
        if not (is_finite := np.isfinite(total).reshape(len(inputs), -1).all(axis=1)).all():
            raise SkipjaxError(
                f"{self.label} has no finite answer for input {is_finite.argmin() + 1}; look there for a value that is "
                "far too large"
            )
        return np.asarray(total)

    def outputs(self, inputs: Any, *, decimal: str | None = None) -> np.ndarray:
        """Give the network's own outputs, such as a classifier's logits.

        Args:
            inputs: as for `predict`.
            decimal: as for `predict`.

        Returns:
            An array of shape (seeds, inputs, outputs).
        """
        encoded = self.encode(inputs, decimal=decimal)
        return np.stack([self._in_batches(self._outputs, variables, encoded) for variables in self.weights.values()])

    def _in_batches(self, function: Callable[..., Array], variables: Any, inputs: Encoded) -> np.ndarray:
        count, outputs = len(inputs), len(self.encoding.names)
        if count * outputs > _MOST_VALUES:
            raise SkipjaxError(f"{count:,} inputs of {outputs:,} outputs each are too many at once; split them up")
        # Few sizes of batch are ever compiled, and the last batch is filled up.
        size = min(_EXAMPLES_PER_PASS[self.encoding.kind], 2 ** (count - 1).bit_length())
        variables, parts = jax.device_put(variables), []
        for first in range(0, count, size):
            rows = np.minimum(np.arange(first, first + size), count - 1)
            lengths = None if inputs.lengths is None else inputs.lengths[rows]
            parts.append(np.asarray(function(variables, inputs.batch(rows, self.encoding.mean), lengths)))
        return np.concatenate(parts)[:count]

    def export(self, folder: str | Path) -> list[Path]:
        """Write the predictor in a form that needs JAX, but not skipjax or the model's code.

        Args:
            folder: a new or empty one.

        Returns:
            The files: the program from `jax.export`, its weights, the encoding, and a short script that uses them.
        """
        return write_export(Path(folder), self._network.answers, self.weights, self.encoding, self.label)
