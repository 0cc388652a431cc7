import pytest

from support import HOST_PROGRAMS, build_cmake_project


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """The host-vendor program of programs/, built against the installed package."""
    build = tmp_path_factory.mktemp("host cases")
    build_cmake_project(HOST_PROGRAMS, build, "-DCMAKE_BUILD_TYPE=Release")
    return build / "app"


@pytest.fixture(scope="session")
def variant_program(app):
    return app
