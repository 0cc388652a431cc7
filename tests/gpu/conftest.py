import pytest

from mneme.errors import MachineError


@pytest.fixture(scope="session", autouse=True)
def architecture():
    """The first GPU's, such as 90. Every test here skips without one."""
    try:
        from mneme.replay.cuda_device import architecture_of
        from mneme.replay.cuda_driver import device_count

        device_count()
        return int(architecture_of(0).removeprefix("sm_"))
    except MachineError as error:
        pytest.skip(str(error))
