"""A training config: a spec, a network, and the phases that train it."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, get_args

import msgspec
from msgspec import Meta

from reinproof_spec.compression import unpacked_name
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language.spec import NetworkQuery, Spec

Count = Annotated[int, Meta(ge=0, le=10**7)]
PositiveCount = Annotated[int, Meta(ge=1, le=10**5)]
Width = Annotated[int, Meta(ge=1, le=4096)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
NonNegative = Annotated[float, Meta(ge=0, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
GreyLevel = Annotated[float, Meta(ge=-1000, le=1000)]
Convolution = tuple[Width, Width, Width]  # channels, kernel, stride


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class Architecture(Table, frozen=True, kw_only=True):
    hidden: tuple[Width, ...] = (64, 64)
    convolutions: Annotated[tuple[Convolution, ...], Meta(min_length=1)] | None = None  # or the method's own
    extra_features: Annotated[int, Meta(ge=0, le=4096)] = 0
    bands: tuple[tuple[GreyLevel, GreyLevel], ...] = ()


class Planner(Table, frozen=True, kw_only=True):
    steps: Annotated[int, Meta(ge=1, le=100)] = 7
    discount: Fraction = 0.85
    crash_penalty: NonNegative = 10
    margin: Positive = 1


class Phase(Table, frozen=True, kw_only=True, tag_field="method"):
    """Each of `rounds` plays `episodes` and then learns from them."""

    rounds: PositiveCount = 1
    episodes: Count = 0

    @property
    def method(self) -> str:
        return str(self.__struct_config__.tag)


class Evolution(Phase, frozen=True, kw_only=True):
    """Each of `population` candidates plays the round's episodes."""

    episodes: PositiveCount = 256
    population: Annotated[int, Meta(ge=4, le=10**4)] = 32
    harder: Positive = 1


class Search(Evolution, frozen=True, kw_only=True, tag="search"):
    filters: Width = 6


class FilterSearch(Evolution, frozen=True, kw_only=True, tag="filter-search"):
    pass


class Gradient(Phase, frozen=True, kw_only=True):
    updates: Count = 1000
    batch: PositiveCount = 64
    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 0
    explore: Fraction = 0.05


class TemporalDifference(Gradient, frozen=True, kw_only=True):
    discount: Fraction = 0.99
    termination_penalty: NonNegative = 0
    target_rate: Fraction = 0.01


class Dqn(TemporalDifference, frozen=True, kw_only=True, tag="dqn"):
    pass


class Ddpg(TemporalDifference, frozen=True, kw_only=True, tag="ddpg"):
    pass


class StateDqn(TemporalDifference, frozen=True, kw_only=True, tag="state-dqn"):
    pass


class Perception(Gradient, frozen=True, kw_only=True, tag="perception"):
    pass


class Robust(Gradient, frozen=True, kw_only=True):
    """The radius grows from 0 over the first `ramp` of the phase."""

    radius: NonNegative
    ramp: Fraction = 0.625


class At(Robust, frozen=True, kw_only=True, tag="at"):
    pass


class Radial(Robust, frozen=True, kw_only=True, tag="radial"):
    pass


class PsrlAt(Robust, frozen=True, kw_only=True, tag="psrl-at"):
    pass


class PsrlHybrid(Robust, frozen=True, kw_only=True, tag="psrl-hybrid"):
    pass


class SmoothAdv(Robust, frozen=True, kw_only=True, tag="smooth-adv"):
    jitters: Count = 0


class BoxQ(Robust, frozen=True, kw_only=True, tag="box-q"):
    draws: Annotated[int, Meta(ge=2, le=10**4)] = 24


class Distil(Robust, frozen=True, kw_only=True, tag="distil"):
    radius: NonNegative = 0
    jitters: Count = 0
    imitation: NonNegative = 1
    exposure: Fraction = 0
    grain: NonNegative = 0


class Map(Phase, frozen=True, kw_only=True, tag="map"):
    """Keeps at most `width` states at each step."""

    width: PositiveCount = 500


class MapDistil(Gradient, frozen=True, kw_only=True, tag="map-distil"):
    pass


class Harden(Gradient, frozen=True, kw_only=True, tag="harden"):
    """Fine-tunes the spec's own models. A value of None is worked out from the spec and the policy."""

    rounds: PositiveCount = 6
    updates: Count = 200
    batch: PositiveCount = 128
    learning_rate: Positive = 0.005
    steps: Annotated[int, Meta(ge=100, le=10**8)] | None = None
    radius: Positive | None = None
    lookahead: PositiveCount | None = None
    safety_weight: Positive = 1
    tie_weight: NonNegative = 0.2
    bound_weight: Fraction = 0.1
    max_return_loss: NonNegative = 0.02
    searched_seeds: Annotated[int, Meta(ge=1, le=1000)] = 8
    train_on_listed_seeds: bool = False


ControlPhase = Search | FilterSearch | Dqn | Ddpg
RobustVariant = At | Radial | PsrlAt | PsrlHybrid
PlannerPhase = SmoothAdv | BoxQ | Distil
DrivingPhase = StateDqn | Perception | RobustVariant | PlannerPhase
GamePhase = Map | MapDistil
AnyPhase = ControlPhase | DrivingPhase | GamePhase | Harden


class Config(Table, frozen=True, kw_only=True):
    spec: str
    phase: Annotated[tuple[AnyPhase, ...], Meta(min_length=1)]
    seed: Annotated[int, Meta(ge=0)] = 0
    network: Architecture = Architecture()
    planner: Planner = Planner()


_PHASES = {kind.__struct_config__.tag: kind for kind in get_args(AnyPhase)}
_TABLES = {"": Config, "network": Architecture, "planner": Planner}


def read_config(path: Path) -> Config:
    """A spec stands for the config that hardens its policy with the defaults."""
    if is_spec(path):
        return Config(spec=path.name, phase=(Harden(),))
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot read this config: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from error
    try:
        config = msgspec.convert(document, Config, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        raise config_error(path, key, cause[0].lower() + cause[1:] + _hint(document, key, cause)) from error
    _require_consistent(config, path)
    return config


def is_spec(path: Path) -> bool:
    return unpacked_name(path).suffix.lower() in (".rlspec", ".vnnlib")


def spec_of(config: Config, config_path: Path) -> Spec | NetworkQuery:
    path = config_path.parent / config.spec
    if not path.is_file() and not is_spec(config_path):
        raise config_error(config_path, "spec", f"there is no file {path}")
    return read_spec(path)


def config_error(path: Path, key: str, cause: str) -> InputError:
    return InputError(f"{path}: {key}: {cause}" if key else f"{path}: {cause}")


def _hint(document: dict[str, list[dict[str, str]]], key: str, cause: str) -> str:
    if key.endswith(".method"):
        return f"; the methods are {', '.join(_PHASES)}"
    unknown = re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL)
    if not unknown:
        return ""
    phase = re.fullmatch(r"phase\[(\d+)\]", key)
    table = _PHASES[document["phase"][int(phase[1])]["method"]] if phase else _TABLES[key]
    known = table.__struct_encode_fields__
    near = difflib.get_close_matches(unknown[1].lower(), known, n=1)
    return f"; did you mean `{near[0]}`?" if near else f"; the keys here are {', '.join(known)}"


def _require_consistent(config: Config, path: Path) -> None:
    first = config.phase[0]
    if any(isinstance(phase, Harden) for phase in config.phase):
        if len(config.phase) > 1:
            raise config_error(path, "phase", "harden starts from the spec's models, so it is the only phase")
        if (config.network, config.planner) != (Architecture(), Planner()):
            raise config_error(path, "", "harden keeps the spec's networks: drop [network] and [planner]")
        if first.episodes or getattr(first, "explore", None) != Harden().explore:
            raise config_error(path, "phase[0]", "harden takes steps, and neither episodes nor explore")
        return
    if any(isinstance(phase, GamePhase) for phase in config.phase):
        _require_game_phases(config, path)
        return
    if not first.episodes:
        raise config_error(path, "phase[0].episodes", "the first phase must play at least one episode")
    for index, (low, high) in enumerate(config.network.bands):
        if high - low < 1:
            raise config_error(path, f"network.bands[{index}]", "a band is [low, high], at least 1 wide")
    for index, phase in enumerate(config.phase):
        key, name = f"phase[{index}].method", phase.method
        if isinstance(phase, ControlPhase) and type(phase) is not type(first):
            raise config_error(path, key, f"{name} cannot follow {first.method}")
        if isinstance(phase, DrivingPhase) and isinstance(first, ControlPhase):
            raise config_error(path, key, f"{name} cannot follow {first.method}")
        if isinstance(phase, Perception | RobustVariant) and not any(
            isinstance(earlier, StateDqn) for earlier in config.phase[:index]
        ):
            raise config_error(path, key, f"{name} needs a state-dqn phase before it")
        if isinstance(phase, StateDqn) and any(
            getattr(earlier, "jitters", 0) for earlier in config.phase[:index]
        ):
            raise config_error(path, key, f"{name} cannot follow jitters, whose frames have no real outcome")
        if config.network.extra_features and not isinstance(phase, Distil):
            raise config_error(path, "network.extra-features", f"only distil trains these, not {name}")
    if isinstance(first, Evolution) and (config.network.hidden or len(config.phase) > 1):
        cause = f"{first.method} trains a linear policy from scratch, so write hidden = [] and one phase"
        raise config_error(path, "network.hidden" if config.network.hidden else "phase", cause)
    if isinstance(first, ControlPhase) and config.network.bands:
        raise config_error(path, "network.bands", f"only image methods use bands, not {first.method}")
    if isinstance(first, ControlPhase) and config.network.convolutions:
        raise config_error(path, "network.convolutions", f"{first.method} trains a dense network")


def _require_game_phases(config: Config, path: Path) -> None:
    first, *rest = config.phase
    if not isinstance(first, Map) or not rest or not all(isinstance(phase, MapDistil) for phase in rest):
        raise config_error(path, "phase", "a game is trained by one map phase, and then by map-distil alone")
    if first.episodes or first.rounds > 1:
        raise config_error(path, "phase[0]", "map takes a width, and neither episodes nor rounds")
    if not rest[0].episodes:
        raise config_error(path, "phase[1].episodes", "the first map-distil must play at least one episode")
    if config.network.bands or config.network.extra_features or config.planner != Planner():
        raise config_error(
            path, "", "bands, extra-features and [planner] are for driving, not for map-distil"
        )
