"""A counterexample as lines of text. A long one shows its ends, its first changes, and steps in between."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reinproof.output.wording import listed
from reinproof.playback.values import Playback, Witness
from reinproof.playback.wording import action_text, number, numbers, state_text
from reinproof_spec.arrays import Array
from reinproof_verify.wording import counted

_MOST_STEPS = 20
_MOST_VALUES = 40  # of a witness
_MOST_COLUMNS = 6
_NUMBER_WIDTH = 11


def other_seeds(playback: Playback) -> list[str]:
    others = playback.other_seeds
    return [f"--seed replays the counterexample from another seed: {listed(others, 10)}."] if others else []


def step_lines(playback: Playback, all_steps: bool) -> Iterator[str]:
    table, changed, attacked = _SensorTable(playback), playback.changed, playback.attacked
    chosen = range(playback.steps) if all_steps else _telling_steps(changed)
    yield from table.heading()
    for before, step in zip([-1, *chosen], [*chosen, playback.steps], strict=True):
        if len(skipped := changed[before + 1 : step]):
            changes = f", {skipped.sum():,} with a changed action" if changed.any() else ""
            yield f"... {counted(len(skipped), 'step')}{changes}"
        rows = {"clean": playback.observations[step]}
        if step == playback.steps:
            yield f"step {step:,}   {playback.failure}{'; the episode terminates' * playback.terminated}"
        else:
            yield f"step {step:,} {'*' if changed[step] else ' '} {_what_happens(playback, step)}"
            rows |= {"perturbed": playback.perturbed[step]} if attacked[step] else {}
            rows |= {} if playback.noise is None else {"noise": playback.noise[step]}
        if playback.states:
            yield _row("state", state_text(playback, step))
        yield from table.rows(rows)
    if changed.any():
        yield "* marks a step at which the attack changed the action."
    if len(chosen) < playback.steps:
        yield "--all-steps prints every step."


def witness_lines(witness: Witness, all_values: bool) -> list[str]:
    most = None if all_values else _MOST_VALUES
    outputs = np.zeros(0) if witness.outputs is None else witness.outputs
    box = zip(witness.inputs.tolist(), witness.lower.tolist(), witness.upper.tolist(), strict=True)
    inputs = [f"X_{i} = {x!r}, in [{number(low)}, {number(high)}]" for i, (x, low, high) in enumerate(box)]
    lines = [f"This input satisfies case {witness.case} of the query.", ""]
    for values in (inputs, [f"Y_{i} = {y!r}" for i, y in enumerate(outputs.tolist())]):
        lines += values[:most]
        if hidden := len(values) - len(values[:most]):
            lines.append(f"... {hidden:,} more, which --all-steps prints")
    return lines


def _telling_steps(changed: Array) -> list[int]:
    count = len(changed)
    if count <= _MOST_STEPS:
        return list(range(count))
    between = np.linspace(0, count - 1, 7).round().astype(int)
    return sorted({0, 1, *np.flatnonzero(changed)[:4].tolist(), *between.tolist(), *range(count - 4, count)})


def _what_happens(playback: Playback, step: int) -> str:
    parts = [action_text(playback, step)]
    if playback.disturbances.size:
        parts.append(f"disturbance {numbers(playback.disturbances[step])}")
    if playback.rewards.any():
        parts.append(f"reward {number(float(playback.rewards[step]))}")
    return ", ".join(parts)


def _row(label: str, text: str) -> str:
    return f"  {label:<10}{text}"


class _SensorTable:
    """Sensors are columns. Too many for one line go in groups, each under its own names at every step."""

    def __init__(self, playback: Playback) -> None:
        self._sensors, count = playback.sensors, len(playback.sensors)
        _, *shape = playback.observations.shape
        groups = shape[0] if len(shape) == 2 and shape[1] <= _MOST_COLUMNS else -(-count // _MOST_COLUMNS)
        self._groups = np.array_split(np.arange(count), groups) if count else []
        longest = [[len(self._sensors[i].name) for i in group] for group in self._groups]
        self._widths = [
            max(_NUMBER_WIDTH, *(row[column] for row in longest if column < len(row)))
            for column in range(len(longest[0]) if count else 0)
        ]

    def heading(self) -> list[str]:
        return self._heading(self._groups[0]) if len(self._groups) == 1 else []

    def rows(self, rows: Mapping[str, Array]) -> Iterator[str]:
        """A row that is not one number for each sensor is summarised."""
        in_table = {label: values for label, values in rows.items() if values.size == len(self._sensors)}
        for group in self._groups:
            yield from self._heading(group) if len(self._groups) > 1 else ()
            for label, values in in_table.items():
                yield self._line(label, [number(value) for value in values.ravel()[group].tolist()])
        for label, values in rows.items():
            if label not in in_table:
                yield _row(label, _summary(values, rows["clean"] if label == "perturbed" else None))

    def _heading(self, group: Array) -> list[str]:
        names, units = zip(*((self._sensors[i].name, self._sensors[i].unit) for i in group), strict=True)
        return [self._line("", words) for words in (names, units) if any(words)]

    def _line(self, label: str, words: Sequence[str]) -> str:
        return _row(label, "  ".join(map(str.rjust, words, self._widths)).rstrip())


def _summary(values: Array, clean: Array | None) -> str:
    if clean is None:
        shape = " x ".join(map(str, values.shape))
        return f"{shape} values, from {number(values.min().item())} to {number(values.max().item())}"
    moves = np.abs(values - clean)
    return f"{counted(int((moves > 0).sum()), 'value')} moved, by at most {number(moves.max().item())}"
