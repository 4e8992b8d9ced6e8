"""A certificate from a machine with other versions: valid if it replays, and no verdict if it does not."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from reinproof_verify import verify
from reinproof_verify.answers import CannotReplayError
from reinproof_verify.certificate import decode_base64, read_envelope
from testkit.models import write_mlp
from tests.verifier.forge import TRUSTED, sign, with_claim, with_columns
from tests.verifier.test_reward_rules import cliff, issue, shifted
from tests.verifier.walk import walk

FORMAT_1 = Path(__file__).parent / "format1" / "gate"
ELSEWHERE = {
    "numpy 1.0 (here ": {"libraries": {"numpy": "1.0"}},
    "onnxruntime 1.0 (here ": {"libraries": {"onnxruntime": "1.0"}},
    "Plan9 mips (here ": {"architecture": "Plan9 mips"},
    "toy 0.1 (here gymnasium ": {"version": "toy 0.1"},
}


def with_record(certificate, **changes):
    return replace(certificate, simulator=msgspec.structs.replace(certificate.simulator, **changes))


def with_radius(safe, radius):
    return with_columns(with_claim(safe, radius=radius), {"tree.radius": [radius], "reason.radius": [radius]})


def cannot_tell(desk, certificate, *words):
    with pytest.raises(CannotReplayError, match="does not replay here") as raised:
        desk.verify(certificate)
    assert all(part in str(raised.value) for part in words)


@pytest.fixture(params=ELSEWHERE)
def difference(request):
    return request.param


@pytest.fixture
def foreign(safe, difference):
    return with_record(safe, **ELSEWHERE[difference])


def test_one_that_replays_is_valid_and_says_so(desk, safe, foreign, difference):
    result = desk.verify(foreign)
    assert (result.valid, result.differences[0].startswith(difference)) == (True, True)
    assert f"though it was made with {difference}" in result.replay.detail
    assert desk.verify(safe).differences == ()


def test_one_that_does_not_replay_is_not_called_forged(desk, foreign, difference):
    cannot_tell(desk, with_columns(foreign, {"attack.scale": [1, 1]}), difference, "the policy takes action")
    cannot_tell(
        desk, with_radius(foreign, 1.75), difference, "is not excluded"
    )  # around replayed observations


def test_a_difference_excuses_no_other_fault(desk, foreign):
    broken = with_columns(foreign, {"attack.scale": [1, 1]})
    for certificate in foreign, broken:
        desk.rejects(with_claim(certificate, radius=1.5), "the claim's radius is 1.5")
        desk.rejects(with_claim(certificate, clean_return=1.0), "clean_return is 1.0")
        desk.rejects(with_columns(certificate, {"spare": np.zeros(1)}), "makes no use of the columns")
        desk.rejects(with_columns(certificate, {"reason.radius": [0.5]}), "is proved at radius 0.5")
        desk.rejects(replace(certificate, assumptions=foreign.assumptions[1:]), "were altered", "subject")
        desk.rejects(with_record(certificate, id="CartPole-v1"), "recorded as CartPole-v1", "subject")


def test_what_the_record_leaves_out_or_invents_excuses_nothing(desk, safe):
    for changes in {"libraries": {}, "architecture": ""}, {"libraries": {"mujoco": "1.0"}}:
        desk.rejects(with_radius(with_record(safe, **changes), 1.75), "is not excluded")


def test_a_lucky_seed_is_not_excused(desk, monkeypatch):
    write_mlp(desk.folder / "cliff.onnx", [([[0], [1]], [0, -1])])
    honest = with_record(issue(desk, cliff(), "certified", shifted(0.5)), architecture="Plan9 mips")
    monkeypatch.setattr("reinproof_verify.reward.bands.upper_limit", lambda *_: 0.0)
    desk.rejects(honest, "on a fresh seed", "replay", fresh=True)


def test_only_another_simulator_may_have_other_options(desk, safe):
    options = safe.simulator.configuration
    fewer, changed = {name: options[name] for name in list(options)[1:]} | {"old": 1}, options | {"edge": 1}
    for configuration in fewer, changed:
        altered = with_record(safe, configuration=configuration, libraries={"numpy": "1.0"})
        desk.rejects(altered, "the record is altered", "subject")
    desk.accepts(with_record(safe, version="toy 0.1", configuration=fewer))
    cannot_tell(desk, with_record(safe, version="toy 0.1", configuration=changed), "configuration.edge")


def test_only_another_simulator_may_call_for_other_assumptions(desk, safe):
    windy = desk.issue(walk(options='(option "wind" 0.5)'), safe.claim, safe.evidence)
    then_random = replace(safe, assumptions=windy.assumptions)
    desk.rejects(with_record(then_random, libraries={"numpy": "1.0"}), "were altered", "subject")
    cannot_tell(desk, with_record(then_random, version="toy 0.1"), "other assumptions")


def test_only_another_simulator_may_have_fitted_the_spec(desk, safe):
    long = desk.issue(walk(horizon=41), safe.claim, safe.evidence)
    desk.rejects(with_record(long, libraries={"numpy": "1.0"}), "cuts every episode off", "subject")
    cannot_tell(desk, with_record(long, version="toy 0.1"), "cuts every episode off")


@pytest.mark.parametrize(("name", "unrecorded"), [("pole", None), ("lander", "box2d")])
def test_format_1_is_excused_only_for_a_library_that_it_left_out(desk, tmp_path, name, unrecorded):
    def verified(alter):
        statement = json.loads(decode_base64(read_envelope(FORMAT_1 / f"{name}.cert.json").payload))
        alter(statement["predicate"])
        path = sign(json.dumps(statement).encode(), tmp_path / "c.json")
        return verify(path, TRUSTED, networks={"": FORMAT_1 / f"{name}.onnx"}, workers=desk.workers)

    def on_other_seeds(predicate):
        predicate["spec"] = (
            predicate["spec"].replace("(seeds 0)", "(seeds 5)").replace("(seed 0)", "(seed 5)")
        )

    if unrecorded:
        pytest.importorskip("Box2D")
        with pytest.raises(CannotReplayError, match=f"format 1 did not record the version of {unrecorded};"):
            verified(on_other_seeds)
    else:
        assert verified(on_other_seeds).valid is False
    assert verified(lambda _: None).valid
    assert verified(lambda it: it["claim"].update(radius=7.0)).valid is False
    assert verified(lambda it: it["claim"].update(clean_return=7.0)).valid is False
