"""DrQ's image augmentation (Kostrikov, Yarats and Fergus, 2021), applied on the device."""

import torch
from torch import Tensor

from qladder.agents.backends.bfloat16 import scale_pixels
from qladder.agents.types import Batch

PADDING_PIXELS = 4
INTENSITY_SCALE = 0.05


def shift_randomly(images: Tensor) -> Tensor:
    """Pad images [N, H, W, ...] by repeating their edges, and crop each at a random offset."""
    (image_count, height, width), device = images.shape[:3], images.device
    shifts = torch.randint(-PADDING_PIXELS, PADDING_PIXELS, (2, image_count, 1), device=device)
    rows = (torch.arange(height, device=device) + shifts[0]).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + shifts[1]).clamp(0, width - 1)
    samples = torch.arange(image_count, device=device)
    return images[samples[:, None, None], rows[:, :, None], columns[:, None]]


def scale_intensity_randomly(images: Tensor) -> Tensor:
    """Multiply each of images [N, ...] by 1 + 0.05 clip(N(0, 1), -2, 2)."""
    noise = torch.randn(len(images), *[1] * (images.dim() - 1), device=images.device)
    return images * (1 + INTENSITY_SCALE * noise.clamp(-2, 2))


def augment_batch(batch: Batch) -> Batch:
    """Augment each observation independently. The frames become float32, scaled as for a torso."""
    frames = batch.inputs.frames
    images = scale_pixels(shift_randomly(frames.flatten(0, 1)), torch.float32)
    augmented = scale_intensity_randomly(images).view(frames.shape)
    return batch._replace(inputs=batch.inputs._replace(frames=augmented))
