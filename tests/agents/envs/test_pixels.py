import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from qladder.agents.envs.pixels import Palette, preprocess


def resize_with_pillow(rgb_screen, height):
    grayscale = Image.fromarray(rgb_screen).convert("L")
    # Columns first: Pillow's own order of the two passes depends on the image's size.
    grayscale = grayscale.resize((84, grayscale.height), Image.Resampling.BILINEAR)
    return np.array(grayscale.resize((84, height), Image.Resampling.BILINEAR))


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([0, 250, 255]), st.sampled_from([210, 214, 250]))
def test_frames_equal_those_of_pillow(seed, min_intensity, height):
    rng, palette = np.random.default_rng(seed), Palette()
    screens = rng.integers(256, size=(2, height, 160), dtype=np.uint8)
    rgb_screens = rng.integers(min_intensity, 256, (256, 3), np.uint8)[screens]
    palette.add_colors(screens[0], rgb_screens[0])
    palette.add_colors(screens[1], rgb_screens[1])
    pooled = resize_with_pillow(np.maximum(*rgb_screens), 84)
    assert np.array_equal(preprocess(screens, palette, "resize"), pooled)
    cropped = resize_with_pillow(rgb_screens[1], 110)[18:102]
    assert np.array_equal(preprocess(screens, palette, "crop"), cropped)


def test_one_unknown_pixel_is_detected_at_any_index():
    screen, palette = np.zeros((2, 16), np.uint8), Palette()
    assert palette.has_unknown_index(screen)
    palette.add_colors(screen, np.zeros((2, 16, 3), np.uint8))
    assert not palette.has_unknown_index(screen)
    assert all(map(palette.has_unknown_index, np.eye(32, dtype=np.uint8).reshape(32, 2, 16)))
