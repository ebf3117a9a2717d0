"""Writes publisher.npz: what Transformers 5.27 gives for two drawn images. It needs that library, and torch."""

from pathlib import Path

import numpy as np


def drawn_images():
    """Waves, and a disc on a gradient. Values are from 0 to 1."""
    y, x = np.mgrid[:224, :224] / 224
    waves = np.dstack([np.sin(40 * x * y), np.cos(23 * x), np.sin(9 * y + 30 * x**2)]) / 2 + 0.5
    disc = np.where(np.hypot(x - 0.4, y - 0.6)[..., None] < 0.25, [0.9, 0.2, 0.1], np.dstack([x, y, 1 - x]))
    return np.float32([waves, disc])


if __name__ == "__main__":
    import torch
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    scaled = (drawn_images() - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    with torch.no_grad():
        tokens = model(pixel_values=torch.tensor(scaled).permute(0, 3, 1, 2)).last_hidden_state.numpy()
    np.savez(Path(__file__).with_suffix(".npz"), class_token=tokens[:, 0], mean_patch=tokens[:, 1:].mean(axis=1))
