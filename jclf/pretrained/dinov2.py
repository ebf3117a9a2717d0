"""DINOv2-small (Oquab et al., 2024): a vision transformer that learned from 142 million images without labels.

The layers have the names that they have in the published weights.
"""

import re
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, PyTree

SIDE, PATCH, WIDTH, HEADS, DEPTH = 224, 14, 384, 6, 12
PATCHES = SIDE // PATCH
MEAN, SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32).reshape(2, 1, 1, 1, 3)
"""Of red, green and blue in the images that it learned from."""
Tokens = Float[Array, "images tokens width"]


class Attention(nn.Module):
    """Each token becomes a weighted mean of all the tokens' values, in several heads that weigh them differently."""

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        def by_head(name: str) -> Float[Array, "images heads tokens part"]:
            return nn.Dense(WIDTH, name=name)(tokens).reshape(len(tokens), -1, HEADS, WIDTH // HEADS).swapaxes(1, 2)

        queries, keys, values = by_head("query"), by_head("key"), by_head("value")
        weights = nn.softmax(queries @ keys.mT / np.sqrt(WIDTH / HEADS))
        return nn.Dense(WIDTH, name="dense")((weights @ values).swapaxes(1, 2).reshape(tokens.shape))


class Block(nn.Module):
    """The tokens look at each other, and then each goes through a perceptron. Both results are added to them."""

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        scale1, scale2 = (self.param(f"layer_scale{n}", nn.initializers.ones, (1, 1, WIDTH)) for n in (1, 2))
        tokens += scale1 * Attention(name="attention")(nn.LayerNorm(name="norm1")(tokens))
        hidden = nn.Dense(4 * WIDTH, name="fc1")(nn.LayerNorm(name="norm2")(tokens))
        return tokens + scale2 * nn.Dense(WIDTH, name="fc2")(nn.gelu(hidden, approximate=False))


class Dinov2(nn.Module):
    """Images with values from 0 to 1, to their class token followed by the mean of their patches' tokens."""

    @nn.compact
    def __call__(self, images: Float[Array, "images 224 224 3"]) -> Float[Array, "images 768"]:
        projection = nn.Conv(WIDTH, (PATCH, PATCH), strides=PATCH, padding="VALID", name="projection")
        patches = projection((images - MEAN) / SPREAD).reshape(len(images), -1, WIDTH)
        class_token = self.param("cls_token", nn.initializers.zeros, (1, 1, WIDTH))
        positions = self.param("position_embeddings", nn.initializers.zeros, (1, 1 + PATCHES**2, WIDTH))
        tokens = jnp.concatenate([class_token.repeat(len(images), axis=0), patches], axis=1) + positions
        for layer in range(DEPTH):
            tokens = Block(name=f"layer{layer}")(tokens)
        tokens = nn.LayerNorm(name="layernorm")(tokens)
        return jnp.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=1)


def as_variables(published: Mapping[str, np.ndarray]) -> PyTree:
    """The published arrays, which are laid out for PyTorch, as the variables of `Dinov2`."""
    params = {}
    for name, array in published.items():
        name = re.sub(r"^(patch_|embeddings\.|encoder\.)+|mlp\.|(?<=attention\.)(attention|output)\.", "", name)
        *path, last = name.replace("layer.", "layer").removesuffix(".lambda1").split(".")
        if last == "weight" and array.ndim == 1:
            last = "scale"
        elif last == "weight":  # The axes of outputs and inputs go from first to last.
            last, array = "kernel", np.moveaxis(array, (0, 1), (-1, -2))
        elif last.startswith("layer_scale"):
            array = array.reshape(1, 1, WIDTH)
        elif last == "position_embeddings":
            array = _for_fewer_patches(array[0])[None]
        params[*path, last] = array
    del params["mask_token",]
    return jax.device_put({"params": unflatten_dict(params)})


def _for_fewer_patches(positions: Float[np.ndarray, "1370 width"]) -> Float[np.ndarray, "257 width"]:
    """It learned positions for 37 x 37 patches. They are resized by PyTorch's bicubic rule, which is not JAX's."""
    learned = round((len(positions) - 1) ** 0.5)
    places, taps = (np.arange(PATCHES) + 0.5) * learned / PATCHES - 0.5, np.arange(-2, learned + 2)
    d = np.abs(places[:, None] - taps[None, :])
    cubic = np.select([d < 1, d < 2], [1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2])
    mixing = cubic @ np.eye(learned)[taps.clip(0, learned - 1)]
    grid = np.einsum("ai,bj,ijw->abw", mixing, mixing, positions[1:].reshape(learned, learned, WIDTH), optimize=True)
    return np.concatenate([positions[:1], grid.reshape(-1, WIDTH)], dtype=np.float32)
