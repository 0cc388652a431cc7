"""Harder problems and domains, on the host vendor."""

from domain_suite import DomainSuite
from variant_suite import OnHost


class TestOnHost(OnHost, DomainSuite):
    CASES = ("sizes",)
