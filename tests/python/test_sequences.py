"""Sequences on the host vendor, and the conditions under which a chain would be replaced."""

import dataclasses
import struct

import pytest

import mneme
from mneme.devices.vendors import VENDORS
from mneme.records.model import sequence_of, shape_of
from mneme.replacement.store import open_replacement
from sequence_suite import THROUGH, Chaining, SequenceSuite
from support import record
from variant_suite import OnHost


class TestOnHost(OnHost, SequenceSuite):
    @staticmethod
    def code_of(program):
        return program.with_name("libchained.so")

    def test_it_cannot_be_saved(self, recorded):
        with pytest.raises(mneme.InputError, match="cannot be held back"):
            self.judged(recorded("plain"), self.fused(), save="fast", save_slower=True)

    @pytest.mark.parametrize(
        ("flags", "problem"),
        [
            (("--through", "shift"), "--through needs the first kernel"),
            (("--sequence", "round", "-k", "shift"), "takes no -k"),
            (("--sequence", "("), "--sequence is not a"),
            (("--sequence", "a", "--through", "b"), "cannot be used with --through"),
            ((*THROUGH, "--on", "nan"), "cannot be used with --on"),
            ((*THROUGH, "--snapshot-store", "inline"), "cannot be used with --snapshot-store"),
        ],
    )
    def test_options_that_do_not_fit_are_refused(self, records, flags, problem):
        assert problem in record(records, ["true"], *flags, status=2).stderr


class TestConditions(OnHost, Chaining):
    """They are the same on a GPU, where alone a chain can be saved."""

    @pytest.fixture(autouse=True)
    def _as_on_a_gpu(self, monkeypatch):
        monkeypatch.setitem(
            VENDORS, "host", dataclasses.replace(VENDORS["host"], can_hold_launches=True)
        )

    def saved(self, instance, tmp_path, ignore="witness"):
        result = self.judged(instance, self.fused(), ignore, save="fast", save_slower=True)
        assert result.verified, result.error
        (case,) = open_replacement(tmp_path / "fast").manifest.cases
        return case.original

    def test_freed_arrays_must_be_freed_again_unless_they_are_ignored_by_name(
        self, recorded, tmp_path
    ):
        for ignore, expected in (("witness", [("a", 1), ("b", 2)]), (["witness", "a"], [("b", 2)])):
            original = self.saved(recorded("blocks"), tmp_path, ignore)
            assert [(each.name, each.last_step) for each in original.dropped] == expected

    def test_arrays_may_share_memory_only_if_they_are_never_needed_together(
        self, recorded, tmp_path
    ):
        instance = recorded("blocks")
        original, sequence = self.saved(instance, tmp_path), sequence_of(instance)
        names = [each.name for each in sequence.signature.parameters]
        usual = dict(zip(names, sequence.values, strict=True))

        def holds(**changes):
            values = usual | {k: v for k, v in changes.items() if k in usual}
            for name, value in changes.items():  # A bare name stands for all steps.
                values |= {each: value for each in names if each.endswith(f".{name}")}
            arguments = dict(enumerate(values.values()))
            return all(each.holds(arguments, shape_of(instance)) for each in original.conditions)

        assert holds()
        assert holds(y=usual["a"])
        assert holds(b=usual["x"])
        assert not holds(y=usual["x"])
        assert not holds(y=usual["b"])
        assert not holds(b=usual["a"])
        assert not holds(**{"square.a": usual["x"]})
        assert holds(n=struct.pack("i", 4000))
        assert not holds(**{"square.n": struct.pack("i", 4000)})
        assert not holds(**{"spread.<<<>>>": struct.pack("7I", 8, 1, 1, 256, 1, 1, 0)})
