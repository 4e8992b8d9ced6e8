"""What we know about each family of simulators, and how an id finds its family."""

import importlib.util
import re
from collections.abc import Callable, Collection
from contextlib import closing
from difflib import get_close_matches

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from reinproof_spec.errors import InputError, ReinproofError, UnregisteredError
from reinproof_spec.executors import worker_state
from reinproof_spec.language.spec import EQUATIONS_ID, Environment
from reinproof_spec.language.syntax import quoted
from reinproof_spec.simulators.adapters.classic import ClassicAdapter
from reinproof_spec.simulators.adapters.equations import EquationsAdapter
from reinproof_spec.simulators.adapters.generic import Adapter

__all__ = ["Adapter", "AdapterFactory", "adapter_for"]

AdapterFactory = Callable[[Environment], Adapter]
"""A way to open a simulator. The verifier's is always `adapter_for`; the checker passes a faster one."""

_GYMNASIUM_EXTRAS = ("box2d", "mujoco")
_HIGHWAY_IDS = re.compile(
    "(exit|highway|intersection|lane-keeping|merge|parking|racetrack|roundabout|two-way|u-turn)-"
)


def adapter_for(environment: Environment) -> Adapter:
    """Only code that has been registered is imported: the id is a key, never a module's name."""
    if environment.id == EQUATIONS_ID:
        return EquationsAdapter(environment)
    try:
        registration = _registration(environment)
        entry_point = registration.entry_point
        creator = entry_point if callable(entry_point) else load_env_creator(str(entry_point))
    except ReinproofError:
        raise
    except Exception as error:
        message = f"cannot load {environment.id}: {type(error).__name__}: {error}"
        if isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
            module = str(getattr(gymnasium.registry.get(environment.id), "entry_point", ""))
            if extra := next(
                (it for it in _GYMNASIUM_EXTRAS if module.startswith(f"gymnasium.envs.{it}")), ""
            ):
                message = f"{environment.id} needs the {extra} extra: `pip install 'gymnasium[{extra}]'`"
        raise InputError(message, environment.place) from error
    kind: object = creator
    if not isinstance(creator, type) or issubclass(creator, gymnasium.Wrapper):
        with closing(Adapter(environment, registration, creator).open()) as env:
            kind = type(env.unwrapped)  # a wrapped highway needs the same adapter
    if _descends_from(kind, "highway_env.envs.common.abstract"):
        from reinproof_spec.simulators.adapters.highway import HighwayAdapter

        return HighwayAdapter(environment, registration, creator)
    if _descends_from(creator, "ale_py.env"):
        from reinproof_spec.simulators.adapters.atari import AtariAdapter

        return AtariAdapter(environment, registration, creator)
    is_classic = getattr(creator, "__module__", "").startswith("gymnasium.envs.classic_control.")
    return (ClassicAdapter if is_classic else Adapter)(environment, registration, creator)


def _descends_from(kind: object, module: str) -> bool:
    """By name, so that no library is imported only to be ruled out."""
    return any(base.__module__ == module for base in getattr(kind, "__mro__", ()))


def _registration(environment: Environment) -> EnvSpec:
    env_id = environment.id
    if ":" in env_id:
        raise InputError(
            f"{quoted(env_id)} names a module, which a spec may not do; write the id alone, "
            "and name the module with --import",
            environment.place,
        )
    callers = worker_state().registrations
    if env_id in callers:
        return callers[env_id]
    for package in ("ale_py",) if env_id.startswith("ALE/") else ("highway_env", "ale_py"):
        if env_id not in gymnasium.registry and importlib.util.find_spec(package):
            importlib.import_module(package)
    if env_id not in gymnasium.registry:
        hint = _hint(env_id, [*gymnasium.registry, *callers])
        raise UnregisteredError(f"no environment is registered as {quoted(env_id)}{hint}", environment.place)
    return gymnasium.registry[env_id]


def _hint(env_id: str, known: Collection[str]) -> str:
    if env_id.startswith("ALE/") and not importlib.util.find_spec("ale_py"):
        return "; Atari games need the atari extra: `pip install ale-py`"
    if _HIGHWAY_IDS.match(env_id) and not importlib.util.find_spec("highway_env"):
        return "; highway-env's simulators need the highway extra: `pip install highway-env`"
    # Without their versions, or any two short ids would look alike.
    names = {it: re.sub(r"-v\d+$", "", it).lower() for it in (env_id, *known)}
    close = get_close_matches(names[env_id], {names[it] for it in known}, n=1, cutoff=0.8)
    newest = max((it for it in known if names[it] in close), default=None)
    near_miss = f"; did you mean {quoted(newest)}?" if newest else "."
    return f"{near_miss} If it is your own, name the module that registers it with --import"
