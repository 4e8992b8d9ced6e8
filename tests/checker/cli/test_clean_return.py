"""`clean_return`, as each command gives it."""

import reinproof
from testkit.projects import SAFETY


def test_every_command_gives_the_return_of_whole_episodes(project, run, keys):
    checked = run("check", "safety.rlspec", "--json", "--key", keys.private, "--workers", 1)
    verified = run("verify", "safety.cert.json", "--json", "--trust", keys.public, "--workers", 1)
    shown = run("show", "safety.cert.json", "--json")
    assert [ran.objects[0]["clean_return"] for ran in (checked, verified, shown)] == [500] * 3
    assert (shown.status, shown.objects[0]["verified"], shown.objects[0]["spec_text"]) == (0, False, SAFETY)
    assert "whole episodes have a mean return of 500." in run("show", "safety.cert.json").out


def test_a_query_has_none(project):
    assert reinproof.check("unsat.vnnlib", networks="sum.onnx").clean_return is None
