import pytest

from testkit.failures import certificate_of


@pytest.fixture(scope="session")
def example(tmp_path_factory, keys):
    """From a name in `testkit.failures.SPECS` to its certificate, which lies beside its models."""
    folder = tmp_path_factory.mktemp("examples")
    return lambda name: certificate_of(name, folder, keys.private)
