"""Straight-line programs on scalars, which can be interpreted over floats, intervals or affine forms.

Values are numbered. The inputs come first, and instruction i makes value `inputs + i` from earlier ones.

Rounding is explicit. Where the exact result of an instruction on its operands is r, its value is
any real number within `rounding * |r| + UNDERFLOW` of r, or is r itself if `rounding` is 0. So the runs of a
program include the one in real arithmetic and every one in floating point at the declared precision.

| operator | result |
|-|-|
| `constant` | `constant` |
| `round` | its operand: only the allowance applies |
| `add` `sub` `mul` `div` `neg` `abs` `square` `min` `max` | as named |
| `sin` `cos` `tan` `exp` `tanh` `sqrt` | as named |
| `lt` `le` `eq` `and` `or` `not` | a truth value, which is 1 or 0 |
| `ite` | its second operand if the first is true, and else its third |

A division by zero, the root of a negative number and an overflow are undefined. So is whatever reads an
undefined value, except an `ite` that does not choose it. No claim holds of a run with an undefined output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

Value = TypeVar("Value")
Precision = Literal["float64", "float32"]

UNDERFLOW = 2.0**-126
"""The least normal float32, so that flushing to zero is covered."""


class Instruction(NamedTuple):
    operator: str
    operands: tuple[int, ...] = ()
    constant: float = 0.0
    rounding: float = 0.0


@dataclass(frozen=True)
class Program:
    """No instruction is repeated, and each is needed by an output. An output may be an input."""

    inputs: int
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def interpret(self, inputs: Sequence[Value], apply: Callable[..., Value]) -> list[Value]:
        """The outputs, where `apply(instruction, *operands)` gives each instruction's value."""
        if len(inputs) != self.inputs:
            raise ValueError(f"the program takes {self.inputs} inputs, but was given {len(inputs)}")
        values = list(inputs)
        for instruction in self.instructions:
            values.append(apply(instruction, *[values[operand] for operand in instruction.operands]))
        return [values[output] for output in self.outputs]


@dataclass(frozen=True)
class Box:
    """A closed interval for each coordinate."""

    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.low)


@dataclass(frozen=True)
class Dynamics:
    """A plant. Its state is a flat vector: the declared states in their order, each in row-major order."""

    names: tuple[str, ...]
    """Each coordinate of the state, as the equations write it: `x`, or `S[2]`."""
    sources: tuple[str, ...]
    """Where the simulator keeps each coordinate, as a dotted path: `state.2`."""
    starts: Box
    actions: Box
    """The float32 range that the policy's action is clipped to, or else the range of a discrete index."""
    action_count: int | None
    """The number of discrete actions, or None if they are continuous."""
    disturbances: Box
    step: Program
    """From the state, the action (one index, if discrete) and the disturbance, to the next state."""
    observe: Program
    """From the state to the flat observation, with its rounding to float32."""
    terminates: Program
    """From the state after a step to one truth value. A start is never terminal."""
    reward: Program | None
    """From the inputs of `step`, and then the result of `terminates`, to the step's reward."""
    precision: Precision
    is_shipped: bool = False
    """Only in our own equations is `starts` known, and not merely tested, to hold every reset."""
