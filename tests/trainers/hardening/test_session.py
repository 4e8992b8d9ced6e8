import re
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnx
import pytest

import reinproof
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language import read_spec
from reinproof_train.config import Harden, read_config
from reinproof_train.hardening import lookahead, trials
from reinproof_train.hardening.report import Report
from tests.trainers.hardening.wall import SPEC, write_config, write_wall


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wall")
    referenced = SPEC.replace(
        "(declare-unsafe", '(declare-reference "old.npz" ; (taped)\n) ; taped\n(declare-unsafe'
    )
    spec = write_wall(folder, referenced, save_as_external_data=True, size_threshold=0, location="cart.data")
    reinproof.record(lambda seen: int(seen[0] > 0.105), gym.make("Wall-v0"), folder / "old.npz")
    config, scripts, replayed = write_config(folder), [], []
    before, play = contents(folder), lookahead.Scout._play

    def spy(scout, paths, steps, radius, **options):
        played = play(scout, paths, steps, radius, **options)
        scripts.extend(paths)
        replayed.extend(played if not radius and not options else ())
        return played

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookahead.Scout, "_play", spy)
        trained = reinproof.train(config, out=folder / "out", workers=1)
    return SimpleNamespace(
        folder=folder, spec=spec, trained=trained, before=before, scripts=scripts, replayed=replayed
    )


def test_a_violated_policy_becomes_certified_and_keeps_its_return(hardened, keys):
    with reinproof.Checker(key=keys.private, workers=1, out=hardened.folder / "certificates") as checker:
        old = checker.check(hardened.spec, certificate=hardened.folder / "old.cert.json")
        new = checker.check(hardened.trained.spec)
    assert (old.verdict, new.verdict) == ("violated", "certified")
    assert new.claim.clean_return >= 0.98 * old.claim.clean_return
    figures = hardened.trained.figures
    assert figures["radius after"] >= 0.04 and figures["radius after"] > figures["radius before"]
    assert figures["return after"] == pytest.approx(new.claim.clean_return, rel=0.01)


def test_the_new_model_differs_only_in_the_actors_weights(hardened):
    assert all(path.read_bytes() == content for path, content in hardened.before.items())
    old, new = map(onnx.load, (hardened.folder / "models" / "cart.onnx", *hardened.trained.models))
    for part in ("node", "input", "output"):
        assert getattr(old.graph, part) == getattr(new.graph, part)
    pairs = list(zip(old.graph.initializer, new.graph.initializer, strict=True))
    assert all((a.name, a.dims, a.data_type) == (b.name, b.dims, b.data_type) for a, b in pairs)
    assert [a.raw_data != b.raw_data for a, b in pairs] == [True] * 4 + [False] * 2


def test_the_new_spec_asks_the_same_with_no_reference_and_says_so(hardened):
    old, new = read_spec(hardened.spec), read_spec(hardened.trained.spec)
    assert (new.query, new.policy, new.environment) == (old.query, old.policy, old.environment)
    assert old.reference and new.reference is None and "; ours" in new.text and "taped" not in new.text
    assert "declare-reference is left out" in new.text and "declare-reference" in hardened.trained.remarks[-1]


@pytest.mark.parametrize(("radius", "is_short"), [(0.01, True), (1, False)])
def test_a_model_that_falls_short_is_pointed_to_the_remedies(hardened, radius, is_short):
    returns, starts = trials.Comparison(np.ones(4), np.ones(4)), [SimpleNamespace(radius=radius)]
    report = Report(
        read_spec(hardened.spec), Harden(), 0.05, 0.1, 6, returns, [SimpleNamespace(radius=0)], starts
    )
    assert ("docs/hardening.md" in " ".join(report.remarks())) == is_short


def test_the_checkers_counterexamples_are_played_again_and_fail(hardened):
    assert hardened.replayed and all(it.has_failed for it in hardened.replayed)


def test_training_plays_no_seed_that_is_claimed_or_measured(hardened):
    assert all(trials.TRAINING <= script.seed < trials.VALIDATION for script in hardened.scripts)
    claimed = trials.Trials(None, None, None, 1, frozenset({trials.TEST + 1}))
    assert claimed.seeds(trials.TEST, 2) == [trials.TEST, trials.TEST + 2]


def test_an_interrupted_run_on_other_workers_gives_the_same_model(hardened, tmp_path):
    shares = []

    def interrupt(what, done, total):
        if what == "hardening" and done >= 50:
            raise KeyboardInterrupt

    config = hardened.folder / "tuned.toml"
    with pytest.raises(KeyboardInterrupt):
        reinproof.train(config, out=tmp_path, workers=2, progress=interrupt)
    assert not (tmp_path / "cart.onnx").exists()
    again = reinproof.train(config, out=tmp_path, workers=2, progress=lambda *now: shares.append(now))
    assert min(done for what, done, _ in shares if what == "hardening") == 50
    assert again.models[0].read_bytes() == hardened.trained.models[0].read_bytes()
    assert again.figures == hardened.trained.figures


def test_a_model_that_lost_its_return_is_not_handed_back(tmp_path):
    write_wall(tmp_path, SPEC.replace('"Wall-v0"', '"Wall-v0" (option "pay" 9)').replace("0.04", "0.2"))
    with pytest.raises(RunError, match=r"no model was written.*lost more than 2.0% of the return"):
        reinproof.train(write_config(tmp_path, rounds=1, safety_weight=50), out=tmp_path / "out", workers=1)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["checkpoints"]


def test_a_spec_alone_means_the_defaults(tmp_path):
    config = read_config(write_wall(tmp_path))
    assert (config.spec, config.phase) == ("wall.rlspec", (Harden(),))


REWARD = """(declare-perturbation observation l2 per-episode) (certify-reward (horizon 4) (return-range 0 9)
  (episodes 9) (confidence 0.9) (radius 0) (at-least 1))"""
SAMPLED = "(sample-starts 100) (confidence 0.9) (at-least 0.5)"


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (r"\(declare-unsafe.*", REWARD, 4, "is for certify-safety"),
        ("argmax", "continuous", 3, "needs discrete actions"),
        (r'\(output "action"\)', '(input "h" (memory "next"))', 3, "cannot train a network's memory"),
        (r"\(seeds.*?\)", SAMPLED, 6, "drop train-on-listed-seeds"),
    ],
)
def test_what_cannot_be_hardened_is_named_with_its_place(tmp_path, old, new, line, cause):
    write_wall(tmp_path, re.sub(old, new, SPEC, flags=re.DOTALL))
    with pytest.raises(InputError, match=cause) as caught:
        reinproof.train(write_config(tmp_path, "train-on-listed-seeds = true"), out=tmp_path / "out")
    assert caught.value.place.line == line and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('[[phase]]\nmethod = "dqn"', "it is the only phase"),
        ("[network]\nhidden = [3]", "drop .network."),
        ("episodes = 9", "takes steps"),
    ],
)
def test_a_setting_that_hardening_would_ignore_is_refused(tmp_path, more, cause):
    with pytest.raises(InputError, match=cause):
        read_config(write_config(tmp_path, more))
