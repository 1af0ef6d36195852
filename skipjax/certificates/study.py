"""A certificate study, as the user writes it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from skipjax._common.live import Live
from skipjax._common.settings import Settings
from skipjax.bounds import FAMILIES, FORMS, MAX_DRAWS
from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError, suggest
from skipjax.models import ModelSpec
from skipjax.studies import Data, Model, StudyFile, Topologies, holds_live_code
from skipjax.training import MAX_SEED, Recipe

MAX_CERTIFICATES = 1000


class PriorSpec(Settings):
    """The prior's mean is trained on a `share` of the training examples, or at 0 is the initial weights.

    `std` is in units of 1 / sqrt(fan-in).
    """

    share: float = Field(0.5, ge=0, lt=1)
    std: PositiveFloat | None = None
    tune_std: bool | None = None

    @property
    def scale(self) -> float:
        return self.std or (0.03 if self.share else 1.0)

    @property
    def tuned(self) -> bool:
        return not self.share if self.tune_std is None else self.tune_std


class FitSpec(Settings):
    """The posteriors to train, one certificate each."""

    families: list[str] = Field(["diagonal"], min_length=1)
    steps: NonNegativeInt = 2000
    batch_size: int = Field(256, ge=1, le=100_000)
    rate: PositiveFloat | None = None

    @field_validator("families", mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        names = [str(name) for name in (value if isinstance(value, list) else [value])]
        for name in names:
            if name not in FAMILIES:
                raise SkipjaxError(f"unknown posterior {name!r}; {suggest(name, FAMILIES)}")
        return list(dict.fromkeys(names))


class MonteCarloSpec(Settings):
    """Independent weight draws, each scored on a minibatch of its own."""

    draws: int = Field(20_000, ge=2, le=MAX_DRAWS)
    batch_size: int = Field(128, ge=1, le=100_000)


class CompressionSpec(Settings):
    """How to train for a short codeword."""

    steps: PositiveInt = 8000
    batch_size: int = Field(64, ge=1, le=100_000)
    rate: PositiveFloat = 0.03
    pressure: NonNegativeFloat = 3.0
    decorrelation: NonNegativeFloat = 0.0


class StochasticKeys(Settings):
    """The keys of method = "stochastic"."""

    bound: str = "kl"
    prior: PriorSpec = PriorSpec()
    training: Recipe = Recipe()
    posterior: FitSpec = FitSpec()
    monte_carlo: MonteCarloSpec = MonteCarloSpec()

    @model_validator(mode="after")
    def _check_stochastic(self) -> Self:
        if self.bound not in FORMS:
            raise SkipjaxError(f"unknown bound {self.bound!r}; {suggest(self.bound, FORMS)}")
        if not self.prior.share and "training" in self.model_fields_set:
            raise SkipjaxError("[training] trains the prior, but prior.share is 0; remove the table or raise the share")
        return self

    @property
    def rate(self) -> float:
        """Adam's rate for the posterior. A learnt prior is already close, and every move from it costs KL."""
        return self.posterior.rate or (1e-4 if self.prior.share else 0.02)


class CompressionKeys(Settings):
    """The keys of method = "compression"."""

    compression: CompressionSpec = CompressionSpec()


_METHODS: dict[str, type[Settings]] = {"stochastic": StochasticKeys, "compression": CompressionKeys}


class CertificateStudy(StochasticKeys, CompressionKeys, StudyFile):
    """A certificate for each topology and any posterior. They all hold together. See `docs/guides/certificates.md`.

    `attempts` counts the studies, or versions of your code or data, that you compare on these same examples.
    """

    name: str = "certificate"
    method: Literal["stochastic", "compression"] = "stochastic"
    topologies: Topologies | None = Field(None, min_length=1)
    seed: int = Field(0, ge=0, le=MAX_SEED)
    delta: float = Field(0.05, gt=0, lt=1)
    attempts: PositiveInt = 1
    data: Data = DataSpec()
    model: Model = ModelSpec()

    @model_validator(mode="after")
    def _check(self) -> Self:
        for method, keys in _METHODS.items():
            for key, field in keys.model_fields.items():
                if method != self.method and getattr(self, key) != field.default:
                    raise SkipjaxError(f'{key} belongs to method = "{method}"; remove it, or set that method')
        if self.method == "compression" and (self.data.augment or self.data.label_noise or self.data.arrays):
            raise SkipjaxError(
                "a compression study bounds the error on examples as a file holds them; remove data.augment, "
                "data.label_noise and data.arrays (for arrays, use skipjax.bounds.compress)"
            )
        if "stratify" in self.data.model_fields_set and self.data.stratify != "none":
            raise SkipjaxError(
                "the training examples carry the bound, so they must be drawn freely; remove data.stratify"
            )
        if self.data.task != "classification":
            raise SkipjaxError(
                f"a certificate bounds a classifier's error, and the task is {self.data.task}; use a sweep"
            )
        is_live_wiring = any(isinstance(entry, Live) for entry in self.topologies or ())
        if is_live_wiring or holds_live_code(self.model, self.training, self.data):
            raise SkipjaxError('a certificate study takes code as "module:name"; for an object, use skipjax.bounds')
        return self

    @classmethod
    def quick(cls) -> Self:
        """The study that `skipjax certify` runs when it is given none.

        Returns:
            A small study that needs no download.
        """
        return cls.from_toml(Path(__file__).with_name("quick.toml"))
