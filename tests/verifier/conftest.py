import pytest

from reinproof.workers import Workers
from reinproof_verify.claim import Claim
from testkit.models import write_mlp
from tests.verifier.desk import Desk
from tests.verifier.walk import HOMING, attack_columns, tree_columns, walk


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    with Workers(1) as workers:
        yield Desk(tmp_path_factory.mktemp("desk"), workers)


@pytest.fixture(scope="session")
def safe(desk):
    write_mlp(desk.folder / "homing.onnx", [HOMING])
    return desk.issue(walk(), Claim("certified", "tasc", 1.0, 2.0), tree_columns() | attack_columns())
