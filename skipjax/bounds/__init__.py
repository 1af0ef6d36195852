"""PAC-Bayes certificates: upper bounds on a stochastic classifier's 0-1 risk."""

from skipjax.bounds.certificate import Certificate, Prior, certify
from skipjax.bounds.fitting import Fit, fit_posterior
from skipjax.bounds.inequalities import held_out_bound, kl_inverse, pac_bayes_bound

__all__ = ["Certificate", "Fit", "Prior", "certify", "fit_posterior", "held_out_bound", "kl_inverse", "pac_bayes_bound"]
