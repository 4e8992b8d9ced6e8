"""Prove what a reinforcement-learning policy does under attack.

Each name is imported on first use, so that the command line and the pytest plugin start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reinproof.commands.auditing import Auditor as Auditor
    from reinproof.commands.auditing import verify as verify
    from reinproof.commands.authoring import lint as lint
    from reinproof.commands.authoring import write_starter_spec as write_starter_spec
    from reinproof.commands.checking import Checker as Checker
    from reinproof.commands.checking import check as check
    from reinproof.commands.deployment import load_policy as load_policy
    from reinproof.commands.export import export_vnnlib as export_vnnlib
    from reinproof.commands.inspection import Unverified as Unverified
    from reinproof.commands.inspection import show as show
    from reinproof.commands.regression import Baseline as Baseline
    from reinproof.commands.regression import Comparison as Comparison
    from reinproof.commands.regression import regress as regress
    from reinproof.commands.reporting import report as report
    from reinproof.commands.results import Audit as Audit
    from reinproof.commands.results import Result as Result
    from reinproof.commands.signing import KeyPair as KeyPair
    from reinproof.commands.signing import keygen as keygen
    from reinproof_spec.errors import InputError as InputError
    from reinproof_spec.errors import ReinproofError as ReinproofError
    from reinproof_spec.errors import RunError as RunError
    from reinproof_train import train as train

_NAMES_BY_MODULE = {
    "reinproof.commands.auditing": ("Auditor", "verify"),
    "reinproof.commands.authoring": ("lint", "write_starter_spec"),
    "reinproof.commands.checking": ("Checker", "check"),
    "reinproof.commands.export": ("export_vnnlib",),
    "reinproof.commands.inspection": ("Unverified", "show"),
    "reinproof.commands.regression": ("Baseline", "Comparison", "regress"),
    "reinproof.commands.reporting": ("report",),
    "reinproof.commands.results": ("Audit", "Result"),
    "reinproof.commands.signing": ("KeyPair", "keygen"),
    "reinproof_spec.errors": ("InputError", "ReinproofError", "RunError"),
    "reinproof.commands.deployment": ("load_policy",),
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
