"""Prove what a reinforcement-learning policy does under attack.

Each name is imported on first use, so that the command line and the pytest plugin start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reinproof.auditing import Auditor as Auditor
    from reinproof.auditing import verify as verify
    from reinproof.authoring import lint as lint
    from reinproof.authoring import write_starter_spec as write_starter_spec
    from reinproof.checking import Checker as Checker
    from reinproof.checking import check as check
    from reinproof.export import export_vnnlib as export_vnnlib
    from reinproof.inspection import Unverified as Unverified
    from reinproof.inspection import show as show
    from reinproof.regression import Baseline as Baseline
    from reinproof.regression import Comparison as Comparison
    from reinproof.regression import regress as regress
    from reinproof.reporting import report as report
    from reinproof.results import Audit as Audit
    from reinproof.results import Result as Result
    from reinproof.signing import KeyPair as KeyPair
    from reinproof.signing import keygen as keygen
    from reinproof_spec.errors import InputError as InputError
    from reinproof_spec.errors import ReinproofError as ReinproofError
    from reinproof_spec.errors import RunError as RunError
    from reinproof_spec.policy import load_policy as load_policy
    from reinproof_train import train as train

_NAMES_BY_MODULE = {
    "reinproof.auditing": ("Auditor", "verify"),
    "reinproof.authoring": ("lint", "write_starter_spec"),
    "reinproof.checking": ("Checker", "check"),
    "reinproof.export": ("export_vnnlib",),
    "reinproof.inspection": ("Unverified", "show"),
    "reinproof.regression": ("Baseline", "Comparison", "regress"),
    "reinproof.reporting": ("report",),
    "reinproof.results": ("Audit", "Result"),
    "reinproof.signing": ("KeyPair", "keygen"),
    "reinproof_spec.errors": ("InputError", "ReinproofError", "RunError"),
    "reinproof_spec.policy": ("load_policy",),
    "reinproof_train": ("train",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # hidden, so that a type checker still rejects a misspelt name
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)

    def __dir__():
        return __all__
