import numpy as np
import torch

from qladder.agents.replay.augmentation import scale_intensity_randomly, shift_randomly


def test_a_shift_is_a_crop_of_the_edge_padded_image_at_offsets_0_to_7():
    torch.manual_seed(0)
    image = np.arange(10 * 12 * 2, dtype=np.uint8).reshape(10, 12, 2)
    padded = np.pad(image, [(4, 4), (4, 4), (0, 0)], "edge")
    crops = {padded[i : i + 10, j : j + 12].tobytes() for i in range(8) for j in range(8)}
    shifted = shift_randomly(torch.from_numpy(image).expand(1000, -1, -1, -1))
    assert {sample.numpy().tobytes() for sample in shifted} == crops


def test_each_image_has_one_intensity_factor_within_ten_percent():
    torch.manual_seed(0)
    factors = scale_intensity_randomly(torch.ones(2000, 3, 3, 2)).flatten(1)
    assert (factors == factors[:, :1]).all()
    torch.testing.assert_close(torch.stack(factors.aminmax()), torch.tensor([0.9, 1.1]))
    assert 0.045 < factors.std() < 0.05
