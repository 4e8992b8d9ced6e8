"""A type-checked spec, as plain immutable values.

Equality ignores places, comments and layout, so two specs are equal when they ask the same question.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Final, Literal

from reinproof_spec.dynamics.program import Box, Dynamics
from reinproof_spec.errors import Place

FORMAT_VERSION: Final = 2
"""The certificate format that this release writes."""

Shape = tuple[int, ...]
OptionValue = bool | int | float | str | tuple["OptionValue", ...]
ActionKind = Literal["argmax", "threshold", "continuous", "rescaled"]
Padding = Literal["first", "zeros"]
Norm = Literal["linf", "l2", "l1", "l0"]
BackendName = Literal["tasc", "median-smoothing", "receps", "network", "reach", "falsification"]
Divergence = Literal["exact", "hockey-stick", "total-variation", "renyi"]

EQUATIONS_ID = "the spec's equations"
"""The id of an environment that is its equations alone."""
UNBOUNDED = 2**62
"""`(horizon unbounded)`: a number of steps that no run reaches."""


@dataclass(frozen=True)
class Located:
    """Remembers where it was written, for errors that only a model or a simulator can reveal."""

    place: Place | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Constant(Located):
    value: bool | float


@dataclass(frozen=True)
class Variable(Located):
    name: str
    index: tuple[int, ...] = ()


@dataclass(frozen=True)
class Operation(Located):
    operator: str
    operands: tuple["Expression", ...]


Expression = Constant | Variable | Operation


@dataclass(frozen=True)
class Option(Located):
    """A dotted keyword argument of `gymnasium.make`."""

    key: str
    value: OptionValue = field(compare=False)
    # Python has True == 1 == 1.0, but a simulator may tell them apart, so options compare as text.
    _literal: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_literal", repr(self.value))


@dataclass(frozen=True)
class State(Located):
    """A named part of the simulator's true state."""

    name: str
    type: Literal["Real", "Int", "Bool"]
    shape: Shape
    source: str


@dataclass(frozen=True)
class Sensor(Located):
    """One number of the observation."""

    name: str
    unit: str = ""


@dataclass(frozen=True)
class PerSensor(Located):
    """A number for each sensor, in row-major order. `shape` is that of the list as it was written."""

    values: tuple[float, ...]
    shape: Shape = field(compare=False)


@dataclass(frozen=True)
class Environment(Located):
    id: str
    options: tuple[Option, ...] = ()
    states: tuple[State, ...] = ()
    indices: bool = field(default=False, kw_only=True)  # whether a discrete observation is not made one-hot
    policy_states: tuple[str, ...] = field(default=(), kw_only=True)  # those that the policy reads
    sensors: tuple[Sensor, ...] = field(default=(), kw_only=True)
    dynamics: Dynamics | None = None


@dataclass(frozen=True)
class TensorDeclaration(Located):
    name: str
    type: str
    shape: Shape
    onnx_name: str | None = None


@dataclass(frozen=True)
class NetworkDeclaration(Located):
    """A VNN-LIB `declare-network`, which is checked against the model's file."""

    name: str
    input: TensorDeclaration
    output: TensorDeclaration


@dataclass(frozen=True)
class GaussianNoise(Located):
    sigma: float | PerSensor


@dataclass(frozen=True)
class History(Located):
    """`along` pairs a key, or None for every key, with the axis on which its frames are joined."""

    frames: int
    with_actions: bool = False
    pad: Padding = "first"
    along: tuple[tuple[str | None, int], ...] = ()


@dataclass(frozen=True)
class Transpose(Located):
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Reshape(Located):
    shape: Shape  # one length may be -1


@dataclass(frozen=True)
class Slice(Located):
    start: int
    stop: int


@dataclass(frozen=True)
class Scale(Located):
    factor: float


@dataclass(frozen=True)
class Normalize(Located):
    """clip((x - mean) / std, -clip, clip). A tuple of one number serves every coordinate."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    clip: float


@dataclass(frozen=True)
class InputSource(Located):
    """Where the ONNX input named `input` takes its value from."""

    input: str
    kind: Literal["constant", "key", "state", "memory"]
    name: str = ""  # of the observation's key, the declared state, or the output that is fed back
    numbers: tuple[float, ...] = ()  # of a constant. One number serves every element


@dataclass(frozen=True)
class ForKey(Located):
    """A stage that acts on one key of the value, and leaves the others alone."""

    key: str
    stage: Scale | Normalize | Transpose | Reshape


@dataclass(frozen=True)
class Network(Located):
    """An ONNX model. Its identity is its digest, so `file` takes no part in equality."""

    name: str
    file: str = field(compare=False)
    output: str | None = None
    declaration: NetworkDeclaration | None = None
    takes_any_shape: bool = field(default=False, compare=False, kw_only=True)  # as in format 1
    format_version: int = field(default=FORMAT_VERSION, compare=False, repr=False, kw_only=True)
    binds_keys: bool = field(default=False, compare=False, kw_only=True)  # to the inputs of the same names
    sources: tuple[InputSource, ...] = ()
    output_size: int | None = None  # that a VNN-LIB query needs, which may tell the file's outputs apart


@dataclass(frozen=True)
class Median(Located):
    draws: int


@dataclass(frozen=True)
class Action(Located):
    kind: ActionKind
    threshold: float | None = None
    mask: str | None = None  # the state that says which actions are legal

    @property
    def is_discrete(self) -> bool:
        return self.kind in ("argmax", "threshold")


@dataclass(frozen=True)
class RandomAction(Located):
    probability: float


Stage = (
    GaussianNoise
    | History
    | Scale
    | Normalize
    | Transpose
    | Reshape
    | Slice
    | ForKey
    | Network
    | Median
    | Action
    | RandomAction
)


@dataclass(frozen=True)
class Reference(Located):
    """A recording of the deployed agent. Its identity is its digest, so `file` takes no part in equality."""

    file: str = field(compare=False)


@dataclass(frozen=True)
class Perturbation(Located):
    """With `errors`, which `(radius [...])` gives, every radius is a multiple of that list."""

    target: Literal["observation", "action"]
    norm: Norm
    scope: Literal["per-step", "per-episode"]
    clipped: bool = False
    errors: PerSensor | None = None


@dataclass(frozen=True)
class SampledStarts:
    """Bound the share of all start states that are safe."""

    count: int
    confidence: float
    at_least: float
    seed: int = 0


@dataclass(frozen=True)
class AllStarts:
    """Every state in a box over the coordinates of the equations. `is_reset` if it holds every reset."""

    box: Box
    is_reset: bool


@dataclass(frozen=True)
class Smoothing:
    """The sampling terms of median smoothing."""

    samples: int
    confidence: float
    risk: float
    seed: int = 0


@dataclass(frozen=True)
class SafetyQuery(Located):
    """`radius` is the requirement: 0 where the spec gives only `search-up-to`, and 1 where it gives a list.

    There is an unsafe set, a goal or both. `language.status` says what they ask of a run.
    """

    unsafe: Expression | None
    horizon: int
    starts: tuple[int, ...] | SampledStarts | AllStarts
    radius: float
    search_up_to: float | None = None
    smoothing: Smoothing | None = None
    goal: Expression | None = None
    allows_termination: bool = False


@dataclass(frozen=True)
class Event(Located):
    """A return of 1 if the predicate eventually (or never) holds in the episode, and else 0."""

    kind: Literal["eventually", "never"]
    predicate: Expression


@dataclass(frozen=True)
class RewardQuery(Located):
    horizon: int
    return_range: tuple[float, float]
    episodes: int
    confidence: float
    radius: float
    at_least: float
    discount: float = 1.0
    seed: int = 0
    divergence: Divergence = "exact"
    event: Event | None = None


@dataclass(frozen=True)
class Source:
    """Where a spec came from. Model paths are relative to `path`'s folder.

    The spec inside a stored certificate keeps the meaning that it had in that certificate's `format_version`.
    """

    format_version: int = field(default=FORMAT_VERSION, compare=False, repr=False, kw_only=True)
    path: Path = field(compare=False, repr=False, kw_only=True)
    text: str = field(compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Spec(Source):
    """One question about a policy in a simulator."""

    backend: BackendName
    environment: Environment
    policy: tuple[Stage, ...]
    perturbation: Perturbation
    query: SafetyQuery | RewardQuery
    reference: Reference | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Case:
    """A box of inputs and a conjunction over the flat outputs y: `rows @ y <= limits`.

    A row marked `strict` has `<` in place of `<=`. There is at least one row, and the box is never empty.

    The box holds exactly the float64 values that meet the query's bounds, strict or not. An input that
    no float64 meets, such as one fixed at 0.1, holds its nearest float64 alone.
    The rows are exact. `limits` are `exact_limits` rounded up, so a proof against them covers the query;
    a witness must meet `exact_limits`.
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    rows: tuple[tuple[float, ...], ...]
    limits: tuple[float, ...]
    strict: tuple[bool, ...]
    exact_limits: tuple[Fraction, ...]


@dataclass(frozen=True)
class NetworkQuery(Source):
    """A plain VNN-LIB query in disjunctive normal form: it is sat if some case is."""

    network: Network
    input_size: int
    output_size: int
    cases: tuple[Case, ...]
    backend: BackendName = "network"
