"""Records a saved agent's episode in colour, with its Q-values. Needs no display."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ale_py import Action
from PIL import Image, ImageDraw

from qladder.agents import files
from qladder.agents.envs.atari import AtariEnv
from qladder.agents.errors import UserError
from qladder.agents.training.saved import SavedAgent

SCREEN_SCALE, PANEL_WIDTH, ROW_HEIGHT = 2, 260, 21
BACKGROUND_COLOUR, TEXT_COLOUR = "#16181d", "#e8e8e8"
BAR_COLOUR, SELECTED_BAR_COLOUR = "#56b4e9", "#e69f00"
MAX_SECONDS = 600
GIF_COMMENT = b"qladder video"  # marks the files that a later recording may replace


def render_frame(
    screen: np.ndarray, title: str, action_names: Sequence[str], q_values: np.ndarray, action: int
) -> Image.Image:
    """Bars span this step's minimum to maximum Q-value, because action gaps are small."""
    height, width = SCREEN_SCALE * screen.shape[0], SCREEN_SCALE * screen.shape[1]
    image = Image.new("RGB", (width + PANEL_WIDTH, height), BACKGROUND_COLOUR)
    image.paste(Image.fromarray(screen).resize((width, height), Image.Resampling.NEAREST))
    draw, left = ImageDraw.Draw(image), width + 10
    draw.fontmode = "1"  # antialiasing would fill the GIF's palette
    draw.text((left, 8), title, TEXT_COLOUR, font_size=13)
    for index, value in enumerate(q_values):
        top = 36 + ROW_HEIGHT * index
        fraction = (value - q_values.min()) / (np.ptp(q_values) or 1)
        draw.text((left, top), action_names[index], TEXT_COLOUR, font_size=11)
        bar = left + 105, top, left + 108 + 80 * fraction, top + 12
        draw.rectangle(bar, SELECTED_BAR_COLOUR if index == action else BAR_COLOUR)
        draw.text((left + 240, top), f"{value:.2f}", TEXT_COLOUR, anchor="ra", font_size=11)
    return image.quantize(method=Image.Quantize.FASTOCTREE)


def record_video(saved_agent: SavedAgent, output_path: Path, seconds: float) -> None:
    """Write one episode as a GIF in real time, truncated after `seconds`."""
    assert saved_agent.envs.local
    env, config = saved_agent.envs.local.envs[0].unwrapped, saved_agent.config
    if not isinstance(env, AtariEnv):
        raise UserError(f"Only Atari games have a screen to record, and this is {config.game}.")
    if output_path.suffix.lower() != ".gif" or seconds > MAX_SECONDS:
        raise UserError(f"A video is a .gif file of at most {MAX_SECONDS} seconds.")
    if output_path.exists(follow_symlinks=False) and not _is_qladder_video(output_path):
        raise UserError(
            f"{output_path} exists and is not marked as a qladder video. "
            "Remove it, or choose another --out."
        )
    action_names = [Action(action).name.lower() for action in env.actions]
    step_seconds = config.frames_per_step / 60
    step_count = max(1, int(seconds / step_seconds))
    player, score, images = saved_agent.create_player(), 0.0, []
    for actions, step in itertools.islice(saved_agent.iterate_episode(player), step_count):
        score += step.rewards[0] if step else 0
        q_values = (
            player.get_action_values()[0] if hasattr(player, "get_action_values") else np.zeros(0)
        )
        title = f"{saved_agent.label}, score {score:,.0f}"
        images.append(render_frame(env.render(), title, action_names, q_values, actions[0]))
    # GIF durations are multiples of 10 ms, so the rounding error is distributed over the frames.
    durations = np.diff(np.round(np.arange(len(images) + 1) * step_seconds * 100)) * 10
    with files.open_atomic(output_path) as file:
        images[0].save(
            file,
            "GIF",
            save_all=True,
            append_images=images[1:],
            duration=durations.tolist() if len(images) > 1 else durations[0],
            loop=0,
            comment=GIF_COMMENT,
        )


def _is_qladder_video(path: Path) -> bool:
    try:
        with Image.open(path, formats=["GIF"]) as image:
            return image.info.get("comment") == GIF_COMMENT
    except OSError:
        return False
