import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture
def records(tmp_path):
    """A record directory that does not exist yet."""
    return tmp_path / "records"
