"""A certificate study of stochastic classifiers: a prior for each topology, and its posteriors."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from skipjax._common.progress import OnProgress, between, part
from skipjax._common.user_code import Loader
from skipjax.bounds import Prior, certify, count_errors, fit_posterior, held_out_certificate
from skipjax.certificates.basis import Basis
from skipjax.certificates.priors import Classifier, divide, make_prior
from skipjax.certificates.record import About, HeldOutBound, Record, StochasticTerms
from skipjax.certificates.study import CertificateStudy
from skipjax.data import Dataset
from skipjax.models import Architecture
from skipjax.posterior import CrossLayer, Posterior, WithinLayer, like
from skipjax.store import arrays_in, as_safetensors
from skipjax.studies import inputs_of
from skipjax.training import Task, in_steps, refuse_untrainable

# Roughly how a topology's time divides. It only steers the progress bar.
_PRIORS_SHARE = 0.3


def _arrays(classifier: Classifier, posterior: Posterior, prior: Prior) -> dict[str, Any]:
    """All that defines the certified classifier."""
    data = classifier.task.data
    arrays = {
        "mean": posterior.mean,
        "std": jax.tree.map(np.sqrt, posterior.variance()),
        "prior_mean": prior.mean,
        "prior_std": like(prior.std, prior.mean),
        "frozen": classifier.stats,
        "scaling": {"mean": data.mean, "std": data.std},
    }
    if data.offset is not None:
        arrays["scaling"]["offset"] = data.offset
    if isinstance(posterior, CrossLayer | WithinLayer):
        arrays["R"] = posterior.R if isinstance(posterior, CrossLayer) else np.diag(posterior.rho)
    return arrays


def _stored_centre(records: list[Record | None]) -> dict[str, Any] | None:
    """The variables of a topology's prior. One prior is paid for, and training again could give a second."""
    for record in filter(None, records):
        arrays = arrays_in(record.weights)
        return {"params": arrays["prior_mean"], **arrays.get("frozen", {})}
    return None


class StochasticMethod:
    """Making one refuses a study that cannot be trained."""

    def __init__(
        self, study: CertificateStudy, data: Dataset, basis: Basis, architecture: Architecture, load: Loader
    ) -> None:
        self._study = study
        self._basis = basis
        self._test = data.test
        own, self._unseen = divide(data, study.prior.share, study.seed)
        self._prior_examples = len(own.train.y) if study.prior.share else 0
        self._tasks = {
            label: in_steps(Task(architecture.build(data.classes, graph, inputs_of(data)), own, study.training, load))
            for label, graph in architecture.topologies(study.topologies)
        }
        refuse_untrainable(next(iter(self._tasks.values())))
        # Whoever reads the table picks its best row, so each row pays for every prior and every estimate.
        self._priors = study.attempts * len(self._tasks)

    def issue(self, stored: list[Record | None], about: About, on_progress: OnProgress) -> Iterator[Record]:
        """A certificate for each topology and family, in that order."""
        families = self._study.posterior.families
        for place, (label, task) in enumerate(self._tasks.items()):
            own = stored[place * len(families) : (place + 1) * len(families)]
            show = part(on_progress, place, len(self._tasks))
            if None in own:
                choices = self._priors * 2**self._basis.extra_bits
                start = make_prior(self._study, task, choices, between(show, 0, _PRIORS_SHARE), _stored_centre(own))
            for index, (family, record) in enumerate(zip(families, own, strict=True)):
                if record is None:
                    share = part(between(show, _PRIORS_SHARE, 1), index, len(families))
                    terms, weights = self._certify(family, *start, share)
                else:
                    assert isinstance(record.terms, StochasticTerms)
                    terms, weights = record.terms, record.weights
                terms = dataclasses.replace(
                    terms, prior_examples=self._prior_examples, design_bits=self._basis.design_bits
                )
                yield Record(about, label, terms, weights)

    def _held_out(self, classifier: Classifier, prior: Prior) -> HeldOutBound:
        """The prior's mean is one fixed network, so it needs no PAC-Bayes."""
        unseen, test = self._unseen, self._test
        errors = count_errors(classifier, prior.mean, *unseen)
        return HeldOutBound(
            bound=held_out_certificate(errors, unseen.y, self._study.delta, 1, math.log2(prior.choices)).bound,
            error=errors / len(unseen.y),
            test_error=count_errors(classifier, prior.mean, *test) / len(test.y),
        )

    def _certify(
        self, family: str, classifier: Classifier, prior: Prior, on_progress: OnProgress
    ) -> tuple[StochasticTerms, bytes]:
        study = self._study
        posterior, tuned_prior = fit_posterior(
            classifier,
            prior,
            self._unseen,
            family=family,
            tune_std=study.prior.tuned,
            steps=study.posterior.steps,
            batch_size=study.posterior.batch_size,
            learning_rate=study.rate,
            delta=study.delta,
            form=study.bound,
            seed=study.seed,
            on_progress=part(on_progress, 0, 2),
        )
        certificate = certify(
            classifier,
            posterior,
            tuned_prior,
            self._unseen,
            attempts=self._priors * len(study.posterior.families),
            test=self._test,
            draws=study.monte_carlo.draws,
            batch_size=study.monte_carlo.batch_size,
            prior_is_independent=True,
            repeats="independent",
            delta=study.delta,
            form=study.bound,
            seed=study.seed,
            on_progress=part(on_progress, 1, 2),
        )
        certificate = dataclasses.replace(certificate, set_aside=self._basis.set_aside, grouped=self._basis.grouped)
        terms = StochasticTerms(certificate, family, self._held_out(classifier, prior) if study.prior.share else None)
        arrays = _arrays(classifier, posterior, tuned_prior)
        if "R" in arrays:
            kl = -float(posterior.log_volume()) / 2
            terms = dataclasses.replace(terms, R=np.asarray(arrays["R"]).tolist(), kl_of_correlation=kl)
        return terms, as_safetensors(arrays)
