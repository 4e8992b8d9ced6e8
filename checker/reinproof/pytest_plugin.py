"""Collects `*.rlspec` files as tests, on request.

Every pytest run on the machine imports this module, so it imports the rest of reinproof only to run a spec,
and asks nothing of a pytest older than 7.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

import pytest

import reinproof

if TYPE_CHECKING:
    from reinproof.commands.results import Result

_COLLECTOR = "reinproof-specs"

_SUFFIXES = (".rlspec", ".rlspec.gz")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("reinproof").addoption
    add("--rlspec", action="store_true", help="Collect *.rlspec files. A test passes if it is certified.")
    add("--rlspec-out", metavar="DIR", type=Path, help="Keep the certificates in this folder.")
    add("--rlspec-import", metavar="MODULE", action="append", help="A module that registers an environment.")
    add("--rlspec-timeout", metavar="SECONDS", type=float, help="For each spec.")
    add("--rlspec-workers", metavar="N", type=int, help="Processes that simulate.")
    add(
        "--rlspec-baseline",
        metavar="DIR",
        type=Path,
        help="Also fail on a regression from these certificates.",
    )
    add("--rlspec-trust", metavar="KEY.pub", type=Path, action="append", help="The baseline's signer.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "rlspec: a reinproof spec")
    if hasattr(pytest, "version_tuple"):  # new in 7.0, like the collector's hook
        config.pluginmanager.register(SpecCollector(config), _COLLECTOR)
    elif config.option.rlspec or any(word.endswith(_SUFFIXES) for word in config.args):
        raise pytest.UsageError(f"running specs needs pytest 7 or later, and this is {pytest.__version__}")


class SpecCollector:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._checker: reinproof.Checker | None = None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SpecFile | None:
        if file_path.name.endswith(_SUFFIXES) and (
            parent.config.option.rlspec or parent.session.isinitpath(file_path)
        ):
            from reinproof_verify.output.escapes import printable

            # pytest prints a test's id as it is, terminal escapes included.
            nodeid = printable(os.path.relpath(file_path, parent.config.rootpath).replace(os.sep, "/"))
            return SpecFile.from_parent(parent, path=file_path, nodeid=nodeid)
        return None

    def checker(self) -> reinproof.Checker:
        """One for the whole run, so that its workers start once."""
        if self._checker is None:
            config, options, resources = self._config, self._config.option, ExitStack()
            config.add_cleanup(resources.close)
            out = options.rlspec_out or resources.enter_context(TemporaryDirectory())
            checker = reinproof.Checker(
                out=config.invocation_params.dir / out,
                imports=options.rlspec_import or (),
                timeout=options.rlspec_timeout,
                workers=options.rlspec_workers,
            )
            self._checker = resources.enter_context(checker)
        return self._checker


class SpecFile(pytest.File):
    def collect(self) -> list[SpecItem]:
        item = SpecItem.from_parent(self, name="certified")
        item.add_marker("rlspec")
        return [item]


class SpecItem(pytest.Item):
    def runtest(self) -> None:
        from reinproof_verify.output.escapes import printable_lines

        try:
            faults = self._find_faults()
        except reinproof.ReinproofError as error:
            faults = [str(error)]
        if faults:
            pytest.fail("\n  ".join(printable_lines("\n".join(faults))), pytrace=False)

    def reportinfo(self) -> tuple[Path, Any, str]:
        from reinproof_verify.output.escapes import printable

        return self.path, 0, printable(self.path.name)

    def _find_faults(self) -> list[str]:
        collector = cast(SpecCollector, self.config.pluginmanager.get_plugin(_COLLECTOR))
        options, checker = self.config.option, collector.checker()
        if not options.rlspec_baseline:
            # Tests in different folders may share a name, so their certificates go in folders too.
            root = (
                self.config.rootpath if self.path.is_relative_to(self.config.rootpath) else self.path.anchor
            )
            folder = self.path.parent.relative_to(root)
            usual = checker.certificate_path(self.path)
            return _shortfall(checker.check(self.path, certificate=usual.parent / folder / usual.name))
        from reinproof.commands.regression import Baseline

        folder = self.config.invocation_params.dir
        baseline = Baseline(
            folder / options.rlspec_baseline, [folder / key for key in options.rlspec_trust or ()]
        )
        comparison = baseline.compare(checker, self.path)
        if not comparison.status:
            return []
        reason, *details = comparison.explanation
        return [
            f"{self.path.name}: {comparison.finding}: {reason}",
            *details,
            *_counterexample(comparison.result),
        ]


def _shortfall(result: Result) -> list[str]:
    if result.error:
        return [str(result.message)]
    if result.verdict == "certified":
        return []
    return [f"{result.spec.name}: {result.verdict}: {result.summary}", *_counterexample(result)]


def _counterexample(result: Result) -> list[str]:
    from reinproof.backends import describe_counterexample

    return describe_counterexample(reinproof.show(result.certificate)) if result.certificate else []
