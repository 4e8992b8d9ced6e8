"""`reinproof-verify`: the verifier as a command of its own, in one process and with none of the checker."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from reinproof_spec.executors import InProcess
from reinproof_spec.numerics import pinned_variables
from reinproof_verify.bundles import Bundles
from reinproof_verify.options import check_sample, parse_networks
from reinproof_verify.output.escapes import printable
from reinproof_verify.output.failures import FAILURES
from reinproof_verify.output.printer import Printer, reserve_stdout
from reinproof_verify.output.results import Audit
from reinproof_verify.output.status import Status, worst


def main() -> None:
    options = _parse(sys.argv[1:])
    _pin_numerics()
    printer, status = Printer(reserve_stdout()), Status.PASSED
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Bundles(options.imports or ()) as bundles:
            for audit in map(bundles.retell_audit, _audits(options, bundles)):
                printer.say_audit(audit, options.json)
                status = worst([status, audit.status])
    except BaseException as error:
        status = Status.ERROR
        with suppress(OSError):
            printer.complain(error)
    sys.exit(status)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "reinproof-verify",
        description="Re-check certificates, independently of the checker.",
        epilog="Exit status: 0 certified; 1 violated or invalid; 2 bad input or a failure; 3 unknown.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("certificates", metavar="CERT", type=Path, nargs="+", help="Certificates, or bundles (.zip).")
    add("--trust", metavar="KEY.pub", type=Path, action="append", help="A key that you trust. Repeatable.")
    add("--spec", type=Path, help="Hold the certificate to this spec and its models.")
    add("--network", metavar="[NAME=]FILE", action="append", help="A network's ONNX file. Repeatable.")
    add("--import", metavar="MODULE", action="append", dest="imports", help="Registers your environment.")
    add("--sample", metavar="K", type=int, help="Replay only K episodes. This never exits 0.")
    add("--fresh", action="store_true", help="Also test a reward or median claim on your own seed.")
    add("--json", action="store_true", help="Print one JSON object for each input, and nothing else.")
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        parser.error(f"unrecognized arguments: {printable(' '.join(unknown))}")
    return options


def _pin_numerics() -> None:
    """Libraries read these variables only as they load, so start this process again unless they are set."""
    pinned = pinned_variables()
    if any(os.environ.get(name, "") != value for name, value in pinned.items()):
        environment = {name: value for name, value in os.environ.items() if name not in pinned}
        environment |= {name: value for name, value in pinned.items() if value}
        # With -P, a file in the current folder cannot stand in for a library.
        os.execve(
            sys.executable, [sys.executable, "-P", "-m", "reinproof_verify", *sys.argv[1:]], environment
        )


def _audits(options: argparse.Namespace, bundles: Bundles) -> Iterator[Audit]:
    """A failure gives the verdict `error`, so that the other certificates are still verified."""
    from reinproof_verify.keys import read_trusted_keys
    from reinproof_verify.verification import verify

    networks = parse_networks(options.network)
    check_sample(options.sample)
    keys = cache(lambda: read_trusted_keys(options.trust or ()))
    executor = cache(lambda: InProcess(bundles.imports))
    for path in bundles.expand(options.certificates):
        start = time.monotonic()
        try:
            found = verify(
                bundles.file(path),
                keys(),
                spec=options.spec,
                networks=networks,
                workers=executor(),
                sample=options.sample,
                fresh=options.fresh,
            )
        except FAILURES as error:
            executor.cache_clear()  # it may hold a simulator that failed halfway through a step
            yield Audit(certificate=path, error=error)
        else:
            yield Audit.of(path, found, time.monotonic() - start)
