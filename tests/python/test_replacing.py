"""`mneme run` and the gate over many kernels, on the host vendor."""

from condition_suite import ConditionSuite, SwitchSuite
from replacement_suite import GateSuite, ReplacementSuite
from variant_suite import OnHost


class TestOnHost(OnHost, ReplacementSuite):
    pass


class TestGateOnHost(OnHost, GateSuite):
    pass


class TestSwitchesOnHost(OnHost, SwitchSuite):
    pass


class TestConditionsOnHost(OnHost, ConditionSuite):
    pass
