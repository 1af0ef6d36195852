"""Certificates that are stored in a folder, where anyone can check them. `bounds` has the inequalities."""

from skipjax.certificates.certifying import certify_study, issue_study
from skipjax.certificates.folder import PAGE, RECORD, Issued
from skipjax.certificates.held_out import certify_run, issue_run
from skipjax.certificates.page import account_of
from skipjax.certificates.study import CertificateStudy
from skipjax.certificates.verifying import CertifiedNetwork, load_certified, verify

__all__ = [
    "PAGE",
    "RECORD",
    "CertificateStudy",
    "CertifiedNetwork",
    "Issued",
    "account_of",
    "certify_run",
    "certify_study",
    "issue_run",
    "issue_study",
    "load_certified",
    "verify",
]
