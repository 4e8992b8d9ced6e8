"""A counterexample as its simulator draws it. A second simulator does the drawing, in a worker."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from reinproof.commands.replay.outputs import MARK
from reinproof.playback.scene import transitions
from reinproof.playback.values import Playback
from reinproof.playback.wording import action_text
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import Environment, Option
from reinproof_spec.simulators.adapters import adapter_for
from reinproof_spec.simulators.simulator import Simulator
from reinproof_spec.simulators.spaces import JointActions

_MOST_FRAMES, _SHEET_FRAMES, _SHEET_COLUMNS = 200, 9, 3
_WIDTH, _CAPTION_HEIGHT, _GUTTER = 480, 26, 6
_MILLISECONDS = 6000  # an animation's length, as far as the frames' own limits allow
_FRAME_MILLISECONDS, _LAST_MILLISECONDS = (30, 600), 2000
_PLAIN, _CHANGED, _FAILED = "#1f2933", "#9a5b00", "#c9372c"


def render(environment: Environment, playback: Playback, is_animated: bool) -> bytes:
    """A work unit: a GIF, or else a PNG of some frames side by side."""
    most, file = _MOST_FRAMES if is_animated else _SHEET_FRAMES, io.BytesIO()
    frames = list(_frames(environment, playback, set(np.linspace(0, playback.steps, most).round().tolist())))
    if is_animated:
        each = int(np.clip(_MILLISECONDS / len(frames), *_FRAME_MILLISECONDS))
        durations = [each] * (len(frames) - 1) + [_LAST_MILLISECONDS]
        first, *others = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
        first.save(file, "gif", save_all=True, append_images=others, duration=durations, loop=0, comment=MARK)
    else:
        info = PngImagePlugin.PngInfo()
        info.add_text("Comment", MARK)
        _sheet(frames).save(file, "png", pnginfo=info)
    return file.getvalue()


def _frames(environment: Environment, playback: Playback, wanted: set[float]) -> Iterator[Image.Image]:
    simulator, name = _open_to_render(environment), environment.id
    space, start = simulator.action_space, np.array(list(playback.start.values()))
    actions = (
        list(map(space.index, playback.actions)) if isinstance(space, JointActions) else playback.actions
    )
    for step, reached in enumerate(
        transitions(simulator, playback.seed, start, actions, playback.disturbances)
    ):
        if not np.array_equal(reached.observation, playback.observations[step]):
            raise RunError(f"rendering changes the episode of {name}, at step {step}")
        if step in wanted:
            try:
                picture = Image.fromarray(np.array(simulator.env.render(), np.uint8)).convert("RGB")
            except Exception as error:
                raise RunError(f"{name} failed to render: {type(error).__name__}: {error}") from error
            yield _captioned(picture, playback, step)


def _open_to_render(environment: Environment) -> Simulator:
    if "render_mode" in (adapter_for(environment).settings.parts or {}):
        others = (option for option in environment.options if option.key != "render_mode")
        drawn = replace(environment, options=(*others, Option("render_mode", "rgb_array")))
        simulator = Simulator(adapter_for(drawn))
        if "rgb_array" in simulator.env.metadata.get("render_modes", ()):
            return simulator
    raise InputError(f"{environment.id} cannot render pictures. `reinproof report` plots the run")


def _captioned(picture: Image.Image, playback: Playback, step: int) -> Image.Image:
    height = max(1, round(picture.height * _WIDTH / picture.width))
    resampling = Image.Resampling.NEAREST if picture.width < _WIDTH else Image.Resampling.BOX
    if step == playback.steps:
        words, colour = playback.failure, _FAILED
    else:
        words, colour = action_text(playback, step), _CHANGED if playback.changed[step] else _PLAIN
    frame = Image.new("RGB", (_WIDTH, height + _CAPTION_HEIGHT), colour)
    frame.paste(picture.resize((_WIDTH, height), resampling))
    place, font = (8, height + _CAPTION_HEIGHT // 2), ImageFont.load_default(15)
    if font.getlength(caption := f"step {step:,}: {words}") > _WIDTH - 2 * place[0]:
        caption = f"step {step:,}{': the attack changed the action' * (colour == _CHANGED)}"
    ImageDraw.Draw(frame).text(place, caption, "white", font, anchor="lm")
    return frame


def _sheet(frames: Sequence[Image.Image]) -> Image.Image:
    width, height = (side + _GUTTER for side in frames[0].size)
    columns, rows = min(_SHEET_COLUMNS, len(frames)), -(-len(frames) // _SHEET_COLUMNS)
    sheet = Image.new("RGB", (columns * width + _GUTTER, rows * height + _GUTTER), "#d5dbe3")
    for index, frame in enumerate(frames):
        row, column = divmod(index, columns)
        sheet.paste(frame, (_GUTTER + column * width, _GUTTER + row * height))
    return sheet
