import fcntl
from contextlib import closing

import pytest

import mneme
from cuda_record import LAUNCH
from host_project import Project
from mneme.building.builder import Builder
from mneme.judge.requests import request_of
from mneme.planning.planner import Planner
from mneme.rules.policy import ComparePolicy
from rule_suite import PROGRAMS
from support import HOST_PROGRAMS, build_cmake_project, build_for_host


@pytest.fixture(scope="session")
def app(shared):
    """The host-vendor program of programs/, built once against the installed package."""
    build = shared / "host cases"
    with (shared / "host cases.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (build / "app").exists():
            build_cmake_project(HOST_PROGRAMS, build, "-DCMAKE_BUILD_TYPE=Release")
    return build / "app"


@pytest.fixture(scope="session")
def build(once):
    """Builds a file of the programs that both vendors share."""

    def built(name, *options):
        def make(directory):
            directory.mkdir()
            build_for_host(PROGRAMS / name, directory, "-g", *options)

        return once((name, options, "for the host"), make) / name.removesuffix(".cu")

    return built


@pytest.fixture(scope="session")
def variant_program(app):
    return app


@pytest.fixture
def project(once, tmp_path):
    return Project(once, tmp_path)


@pytest.fixture(scope="module")
def builder():
    with closing(Builder()) as builder:
        yield builder


@pytest.fixture
def plan(builder):
    """Plans a variant of the record of cuda_record.py."""

    def plan(path, config=None, launch=LAUNCH, **options):
        request = request_of(mneme.Variant(path, **options), config)
        return Planner(launch, ComparePolicy(), builder).plan(request, "sm_90")

    return plan
