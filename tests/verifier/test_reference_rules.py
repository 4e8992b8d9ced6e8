"""A certificate's reference, from `record` to `verify`. Every forgery is signed again."""

import hashlib
import shutil

import gymnasium
import numpy as np
import pytest

import reinproof
from testkit.projects import BALANCING, REWARD, SAFETY, Project, resign

DECLARED = '(declare-reference "agents/pole.npz")\n'
MEDIAN = SAFETY.replace("(network", "(gaussian-noise 0.01) (network").replace("(action", "(median 3) (action")
MEDIAN = MEDIAN.replace("linf", "l2").replace("(search-up-to 1)", "(samples 500) (confidence 0.9) (risk 0.9)")


def record(folder, gains=BALANCING, steps=12, env=None):
    env = env or gymnasium.make("CartPole-v1")
    path = folder / "agents" / "pole.npz"
    return reinproof.record(lambda x: x @ gains > 0, env, path, episodes=3, steps=steps, overwrite=True)


@pytest.fixture(scope="session")
def issued(tmp_path_factory, keys):
    project = Project(tmp_path_factory.mktemp("issued"))
    record(project.folder)
    reinproof.check(project.write("safety.rlspec", SAFETY + DECLARED), key=keys.private)
    return project.folder


@pytest.fixture
def certificate(issued, tmp_path):
    shutil.copytree(issued, tmp_path, dirs_exist_ok=True)
    return tmp_path / "safety.cert.json"


@pytest.mark.parametrize("text", [SAFETY, REWARD, MEDIAN], ids=["tasc", "receps", "median"])
def test_each_back_end_says_on_how_many_steps(certificate, keys, text):
    (spec := certificate.with_name("q.rlspec")).write_text(text + DECLARED)
    result = reinproof.check(spec, key=keys.private)
    audit = reinproof.verify(result.certificate, trust=keys.public)
    assert audit.valid
    assert result.to_json()["reference_steps"] == audit.to_json()["reference_steps"] == 36
    assert "compared with its agent on 36 recorded steps" in audit.agent_comparison


def test_without_a_reference_it_says_so(certificate, keys):
    result = reinproof.check(certificate.with_name("reward.rlspec"), key=keys.private)
    assert result.reference_steps is None
    assert "not compared with its agent" in reinproof.show(result.certificate).agent_comparison
    resign(result.certificate, keys.private, claiming(36))
    assert "the reference gives None" in reinproof.verify(result.certificate, trust=keys.public).fault


def test_the_report_says_it(certificate, keys):
    reinproof.report(certificate, page := certificate.with_name("r.html"), trust=keys.public)
    assert "compared with its agent on 36 recorded steps" in page.read_text(encoding="utf-8")


def claiming(steps):
    return lambda statement: statement["predicate"]["claim"].update(reference_steps=steps)


def undeclare(statement):
    statement["predicate"]["spec"] = statement["predicate"]["spec"].replace(DECLARED, "")


@pytest.mark.parametrize(
    ("alter", "words"),
    [
        (claiming(37), "reference_steps is 37, but the reference gives 36"),
        (claiming(None), "reference_steps is None"),
        (lambda it: it["subject"].pop(), "hold 0 references, but the spec declares 1"),
        (lambda it: it["subject"].append(it["subject"][-1]), "hold 2 references"),
        (undeclare, "hold 1 references, but the spec declares 0"),
    ],
)
def test_a_forgery_is_invalid(certificate, keys, alter, words):
    resign(certificate, keys.private, alter)
    audit = reinproof.verify(certificate, trust=keys.public)
    assert (audit.valid, audit.answers["subject"].holds) == (False, False)
    assert words in audit.fault


def doubled():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda x: 2 * x, env.observation_space)


@pytest.mark.parametrize(
    ("rewrite", "words"),
    [
        (lambda folder: record(folder, np.negative(BALANCING)), "episode 0 (seed 0), step 0: the agent took"),
        (lambda folder: record(folder, env=doubled()), "differs from the simulator's"),
        (lambda folder: record(folder, steps=1, gains=BALANCING), "reference_steps is 36"),
        (lambda folder: (folder / "agents" / "pole.npz").write_text("?"), "not a recording"),
    ],
)
def test_a_signed_recording_is_still_replayed(certificate, keys, rewrite, words):
    rewrite(certificate.parent)
    digest = hashlib.sha256((certificate.parent / "agents" / "pole.npz").read_bytes()).hexdigest()
    resign(certificate, keys.private, lambda it: it["subject"][-1]["digest"].update(sha256=digest))
    audit = reinproof.verify(certificate, trust=keys.public)
    assert audit.valid is False
    assert words in audit.fault


def test_the_recording_is_found_by_its_digest_or_through_the_auditors_spec(certificate, keys):
    spec, folder = certificate.with_name("safety.rlspec"), certificate.parent
    assert reinproof.verify(certificate, trust=keys.public, spec=spec).valid
    moved = (folder / "agents" / "pole.npz").rename(folder / "other.npz")
    assert reinproof.verify(certificate, trust=keys.public).valid
    record(folder, steps=11)
    assert "not the certified reference" in reinproof.verify(certificate, trust=keys.public, spec=spec).fault
    moved.unlink()
    (folder / "agents" / "pole.npz").unlink()
    with pytest.raises(reinproof.InputError, match=r"is the certified reference.*--spec"):
        reinproof.verify(certificate, trust=keys.public)


def test_regress_checks_again_when_the_reference_changes(certificate, keys):
    def change():
        options = {"key": keys.private, "out": certificate.parent / "new"}
        [found] = reinproof.regress(
            certificate.with_suffix("").with_suffix(".rlspec"), certificate.parent, keys.public, **options
        )
        return found.change, found.result.reference_steps

    assert change() == ("unchanged", 36)
    record(certificate.parent, steps=5)
    assert change() == ("held", 15)
    record(certificate.parent, np.negative(BALANCING))
    assert change() == ("error", None)


def test_a_file_of_the_references_name_must_be_the_reference(certificate, keys):
    shutil.copytree(certificate.parent / "agents", certificate.parent / "old")
    record(certificate.parent, steps=9)
    assert (
        "agents/pole.npz is not the certified reference" in reinproof.verify(certificate, keys.public).fault
    )
    (comparison,) = reinproof.regress(certificate.with_name("safety.rlspec"), certificate.parent, keys.public)
    assert (comparison.change, "signature holds" in comparison.reason) == ("held", False)


def test_a_recording_that_another_version_does_not_reproduce_hides_no_other_fault(certificate, keys):
    def elsewhere(statement):
        statement["predicate"]["simulator"]["libraries"]["numpy"] = "1.0"
        statement["subject"][-1]["digest"]["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()

    record(certificate.parent, gains=(0, 0, -1, 0))
    path = certificate.parent / "agents" / "pole.npz"
    resign(certificate, keys.private, elsewhere)
    with pytest.raises(reinproof.RunError, match=r"does not replay here.*numpy 1\.0.*does not reproduce"):
        reinproof.verify(certificate, keys.public)
    resign(certificate, keys.private, lambda it: it["predicate"]["claim"].update(radius=7.0))
    assert "radius is 7.0" in reinproof.verify(certificate, keys.public).fault
