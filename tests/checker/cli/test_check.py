"""`check` and `verify`, on VNN-LIB queries where the back end does not matter: they need no workers."""

import errno
import math
import os
import sys
from xml.etree import ElementTree

import pytest

import reinproof
import reinproof.network.solver
import reinproof.workers
import reinproof_spec.models
from reinproof.backend import Finding
from reinproof.commands.signing import default_key_file
from reinproof_verify.claim import Claim
from reinproof_verify.output.status import Status, worst
from testkit.projects import query, write_linear_model

SUM = ("--network", "sum.onnx")


def certificate_files(project):
    return sorted(
        path.name for path in project.folder.iterdir() if ".cert." in path.name or "draft" in path.name
    )


def test_the_fewest_flags_check_and_verify(project, run):
    checked = run("check", "unsat.vnnlib", *SUM)
    assert checked.status == 0
    public = f"{default_key_file()}.pub"
    assert public in checked.err
    verified = run("verify", "unsat.cert.json", "--trust", public)
    assert (verified.status, verified.out.splitlines()[0]) == (0, "valid, certified  unsat.cert.json")
    suggested = checked.out.splitlines()[-1].removeprefix("Next: reinproof ").split()
    assert run(*suggested).status == 0


def test_a_violation_offers_a_replay_that_runs(project, run):
    offered = run("check", "sat.vnnlib", *SUM).out.splitlines()[-2]
    replayed = run(*offered.removeprefix("Next: reinproof ").split())
    assert (replayed.status, "This input satisfies" in replayed.out) == (0, True)


def test_a_violated_safety_spec_offers_hardening_unless_its_model_was_replaced(project, run):
    project.set_policy([0, 0, -1, -1])
    assert "Next: reinproof train safety.rlspec\n" in run("check", "safety.rlspec").out
    replaced = run("check", "safety.rlspec", "--network", "models/policy.onnx").out
    assert "reinproof replay" in replaced and "reinproof train" not in replaced


def test_json_has_one_object_for_each_input_and_errors_stop_no_other(project, run):
    project.write("broken.rlspec", "(spec-version <1.0>)\n(declare-enviroment)")
    ran = run(
        "check",
        "broken.rlspec",
        "sat.vnnlib",
        "absent.rlspec",
        "unsat.vnnlib",
        *SUM,
        "--json",
        "--junit",
        "j.xml",
    )
    assert ran.status == 2
    assert [it["verdict"] for it in ran.objects] == ["error", "violated", "error", "certified"]
    assert [it["certificate"] for it in ran.objects] == [None, "sat.cert.json", None, "unsat.cert.json"]
    assert ran.objects[0]["message"].startswith("broken.rlspec:2:")
    assert {"backend", "radius", "attack_radius", "bound", "confidence"} < ran.objects[0].keys()
    assert certificate_files(project) == ["sat.cert.json", "unsat.cert.json"]
    cases = ElementTree.parse("j.xml").iter("testcase")
    assert [case[0].tag for case in cases] == ["error", "failure", "error", "system-out"]


def test_the_exit_status_is_the_first_of_2_1_3_0():
    order = [Status(number) for number in (2, 1, 3, 0)]
    assert [worst(reversed(order[start:])) for start in range(4)] == order


def test_verify_tells_valid_violated_invalid_and_unreadable_apart(project, run, keys):
    assert run("check", "sat.vnnlib", *SUM, "--key", keys.private).status == 1
    run("check", "unsat.vnnlib", *SUM)
    expected = {
        "sat.cert.json": (1, True, "violated"),
        "unsat.cert.json": (1, False, "unknown"),  # signed by another key
        "absent.cert.json": (2, None, "error"),
    }
    for name, outcome in expected.items():
        ran = run("verify", name, "--trust", keys.public, "--json")
        assert (ran.status, ran.objects[0]["valid"], ran.objects[0]["verdict"]) == outcome
        assert (ran.objects[0]["message"] is None) == (outcome[1] is True)
    assert run("verify", *expected, "--trust", keys.public).status == 2
    untrusting = run("verify", "sat.cert.json")
    assert (untrusting.status, "--trust KEY.pub" in untrusting.err) == (2, True)


def test_unknown_exits_3_and_fails_in_junit(project, run, monkeypatch):
    monkeypatch.setattr(
        reinproof.network.solver, "certify", lambda *_: Finding(Claim("unknown", "network"), {}, ())
    )
    assert run("check", "unsat.vnnlib", *SUM, "--junit", "j.xml").status == 3
    assert ElementTree.parse("j.xml").getroot().get("failures") == "1"


@pytest.mark.parametrize(
    "failure", [ZeroDivisionError("oops"), SystemExit(0), KeyboardInterrupt(), MemoryError()]
)
def test_a_surprise_is_an_error_and_sets_the_old_certificate_aside(project, run, monkeypatch, failure):
    run("check", "unsat.vnnlib", *SUM, "--junit", "j.xml")
    earlier = (project.folder / "unsat.cert.json").read_bytes()

    def fail(*_):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(reinproof.network.solver, "certify", fail)
        for _ in range(2):
            ran = run("check", "unsat.vnnlib", *SUM, "--junit", "j.xml")
    assert (ran.status, "certified" in ran.out, "Traceback" in ran.err) == (2, False, False)
    assert ElementTree.parse("j.xml").getroot().get("errors") == "1"
    assert certificate_files(project) == ["unsat.cert.json.stale"]
    assert (
        "interrupted" if isinstance(failure, KeyboardInterrupt) else "kept as unsat.cert.json.stale"
    ) in ran.err
    assert (project.folder / "unsat.cert.json.stale").read_bytes() == earlier
    assert run("check", "unsat.vnnlib", *SUM).status == 0
    assert certificate_files(project) == ["unsat.cert.json"]


def test_a_checkpoint_outlives_only_a_run_that_was_stopped(project, monkeypatch):
    certify = reinproof.network.solver.certify

    def save_then_certify(problem, run):
        run.checkpoint.write_text("so far")
        finding = certify(problem, run)
        if run.deadline < math.inf:
            run.interrupted.set()
        return finding

    monkeypatch.setattr(reinproof.network.solver, "certify", save_then_certify)
    assert reinproof.check("unsat.vnnlib", networks="sum.onnx", timeout=1e6).was_stopped
    assert certificate_files(project) == ["unsat.cert.json", "unsat.cert.json.partial"]
    assert not reinproof.check("unsat.vnnlib", networks="sum.onnx").was_stopped
    assert certificate_files(project) == ["unsat.cert.json"]


def test_one_set_of_workers_serves_a_whole_command(project, run, monkeypatch):
    made, workers = [], reinproof.workers.Workers
    monkeypatch.setattr(reinproof.workers, "Workers", lambda *given: made.append(given) or workers(1))
    run("check", "unsat.vnnlib", "sat.vnnlib", *SUM, "--workers", 3, "--import", "mine", "--ray", "cluster")
    assert made == [(3, ("mine",), "cluster")]


def test_a_sampled_replay_establishes_nothing(issued, run, keys):
    words = ("verify", issued.folder / "reward.cert.json", "--trust", keys.public, "--workers", 1, "--json")
    sampled, fresh = run(*words, "--sample", 5), run(*words, "--fresh")
    assert (sampled.status, sampled.objects[0]["valid"], sampled.objects[0]["bound"]) == (3, None, None)
    assert (fresh.status, fresh.objects[0]["valid"]) == (0, True)


def test_naming_the_wrong_file_leaves_a_certificate_alone(project, run):
    run("check", "unsat.vnnlib", *SUM)
    assert run("check", "unsat", *SUM).status == 2
    assert certificate_files(project) == ["unsat.cert.json"]


def test_a_full_disk_leaves_no_half_of_a_file(project, run, monkeypatch):
    run("check", "unsat.vnnlib", *SUM)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    ran = run("check", "unsat.vnnlib", *SUM)
    assert (ran.status, "unsat.cert.json: cannot write: No space left" in ran.err) == (2, True)
    assert certificate_files(project) == ["unsat.cert.json.stale"]


def test_two_specs_with_one_stem_do_not_share_a_certificate(project, run):
    project.write("other/unsat.vnnlib", query(1))
    ran = run("check", "unsat.vnnlib", "other/unsat.vnnlib", "./unsat.vnnlib", *SUM, "--out", "out", "--json")
    assert [it["verdict"] for it in ran.objects] == ["certified", "error", "certified"]
    assert "is the certificate of unsat.vnnlib" in ran.objects[1]["message"]
    assert reinproof.show("out/unsat.cert.json").contents.claim.verdict == "certified"


def test_a_model_is_loaded_once_but_never_outlives_its_file(project, monkeypatch):
    loads = []
    load = reinproof_spec.models.load_model
    monkeypatch.setattr(
        reinproof_spec.models, "load_model", lambda *given: loads.append(given) or load(*given)
    )
    with reinproof.Checker(networks="sum.onnx") as checker:
        assert [checker.check(name).verdict for name in ("unsat.vnnlib", "sat.vnnlib")] == [
            "certified",
            "violated",
        ]
        assert len(loads) == 1
        write_linear_model(project.folder / "sum.onnx", [[2, 2]])
        assert checker.check("unsat.vnnlib").verdict == "violated"


def test_what_a_back_end_prints_stays_off_stdout(project, run, monkeypatch):
    certify = reinproof.network.solver.certify
    monkeypatch.setattr(
        reinproof.network.solver, "certify", lambda *given: print("chatter") or certify(*given)
    )
    ran = run("check", "unsat.vnnlib", *SUM, "--json")
    assert (len(ran.objects), "chatter" in ran.err) == (1, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--timeout", "0"), "--timeout must be"),
        (("--timeout", "nan"), "--timeout must be"),
        (("--workers", "0"), "--workers must be"),
        (("--network", "b.onnx"), "one bare FILE"),
        (("--out", "sum.onnx"), "cannot make this folder"),
        (("--key", "absent"), "reinproof keygen"),
        (("--device", "abacus"), "abacus"),
        (("--frobnicate",), "No such option"),
    ],
)
def test_bad_options_are_named(project, run, options, cause):
    ran = run("check", "unsat.vnnlib", *SUM, *options)
    assert (ran.status, cause in ran.err, "unexpected" in ran.err) == (2, True, False)
    assert certificate_files(project) == []


def test_a_file_with_an_equals_sign_is_not_a_name(project, run):
    write_linear_model(project.folder / "lr=0.1" / "sum.onnx", [[1, 1]])
    assert run("check", "unsat.vnnlib", "--network", "lr=0.1/sum.onnx").status == 0


def test_the_api_raises_what_the_command_reports(project, keys):
    with pytest.raises(reinproof.InputError, match=r"absent\.rlspec"):
        reinproof.check("absent.rlspec")
    result = reinproof.check("unsat.vnnlib", networks="sum.onnx", key=keys.private, out="out")
    audit = reinproof.verify(result.certificate, keys.public, networks="sum.onnx")
    assert (audit.valid, audit.claim, audit.summary) == (True, result.claim, result.summary)
    assert all(answer.holds for answer in audit.answers.values())


def test_every_exported_name_exists():
    assert all(callable(getattr(reinproof, name)) for name in reinproof.__all__)
    assert not hasattr(reinproof, "chekc")


def test_progress_is_a_bar_in_a_terminal_and_rare_lines_in_a_log(capsys, monkeypatch):
    from reinproof.cli.progress import ProgressDisplay

    now = [0.0]
    display = ProgressDisplay(lambda: now[0])
    for second in range(40):
        now[0] = second
        display("episodes", second, 40)
    assert capsys.readouterr() == ("", "  episodes: 15 of 40\n  episodes: 30 of 40\n")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    display("[/bold] episodes", 39, 40)
    display.clear()
    shown = capsys.readouterr()
    assert (shown.out, "[/bold] episodes" in shown.err, "39/40" in shown.err) == ("", True, True)
