import fcntl

import pytest

from support import HOST_PROGRAMS, build_cmake_project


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
def variant_program(app):
    return app
