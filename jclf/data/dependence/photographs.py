"""Copies of a photograph that were turned, mirrored, zoomed, brightened or saved again.

Pretrained features alone cannot tell those from another photograph of the same thing. So they only propose pairs, and
the pixels decide.
"""

import numpy as np
from jaxtyping import Complex, Float, Int

from jclf.data.dependence.copies import Copies, checked
from jclf.data.dependence.guess import Codes, Rows
from jclf.data.dependence.sets import by_first_appearance, can_be_folded, linked, scrambled

PROPOSED, ROUNDS = 8, 3
"""An image's nearest may all be copies of one kind. So each round looks beyond those that were found."""
RINGS, ANGLES, RING_RATIO, MOST_ZOOM = 24, 96, 1.06, 9
"""Zooming by `RING_RATIO` moves every ring to the next."""
MATCH = 0.8
"""Nearly all copies correlate above 0.9. Photographs that are merely alike seldom pass 0.6."""
Rings = Complex[np.ndarray, "images rings harmonics"]


def find_altered_copies(rows: Rows, identical: Codes, copies: Codes | None) -> Copies | None:
    """The result includes the `copies` that are known already."""
    assert rows.pretrained is not None
    points = rows.pretrained / np.linalg.norm(rows.pretrained, axis=1, keepdims=True)
    codes = known = np.arange(len(rows)) if copies is None else copies
    for _ in range(ROUNDS):
        ones, others = _nearest_pairs(points, [codes, identical, *([] if rows.groups is None else [rows.groups])])
        matches = pixel_match(rows, ones, others) > MATCH
        if not matches.any():
            break
        codes = linked(int(codes.max()) + 1, codes[ones[matches]], codes[others[matches]])[codes]

    # Images that are all alike, such as drawn shapes, match in long chains. Those are a kind of image, and no copies.
    is_chained = np.bincount(codes)[codes] > max(2, len(rows) / 5)
    codes = by_first_appearance(np.where(is_chained, len(rows) + known, codes))
    if codes.max() == known.max() or not can_be_folded(codes, rows.y):
        return None
    order, evidence = scrambled(identical, rows.y), "their pixels match once they are turned and their light is evened"
    return checked("near_copies", rows, codes, order, points[order], evidence)


def _nearest_pairs(points: Float[np.ndarray, "images features"], sets: list[Codes]) -> Int[np.ndarray, "2 pairs"]:
    """Each image with the few most like it, apart from those that share one of the sets with it."""
    pairs, count = [], min(PROPOSED, len(points))
    for block in np.array_split(np.arange(len(points)), 1 + len(points) // 500):
        likeness = points[block] @ points.T
        for codes in sets:
            likeness[codes[block, None] == codes[None, :]] = -np.inf
        nearest = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
        is_apart = np.isfinite(np.take_along_axis(likeness, nearest, axis=1))
        pairs.append([block[np.nonzero(is_apart)[0]], nearest[is_apart]])
    return np.unique(np.sort(np.concatenate(pairs, axis=1), axis=0), axis=1)


def pixel_match(rows: Rows, ones: Codes, others: Codes) -> Float[np.ndarray, " pairs"]:
    """The highest correlation of each pair's pixels, over all turns, mirrorings and zooms about the centre."""
    rings, best = _rings(rows), np.zeros(len(ones))
    for start in range(0, len(ones), 1_000):
        block = slice(start, start + 1_000)
        for zoom in range(-MOST_ZOOM, MOST_ZOOM + 1):
            one = _of_length_1(rings[ones[block], max(zoom, 0) : RINGS + min(zoom, 0)])
            other = _of_length_1(rings[others[block], max(-zoom, 0) : RINGS + min(-zoom, 0)])
            for side in (other.conj(), other):  # One inverse transform gives the correlation at every angle.
                by_angle = np.fft.irfft(np.einsum("prh,prh->ph", one, side), 4 * ANGLES) * 2 * ANGLES
                best[block] = np.maximum(best[block], by_angle.max(axis=1))
    return best


def _rings(rows: Rows) -> Rings:
    """Each image's shades along rings about its centre, as Fourier series. Turning it then only shifts their phases."""
    from scipy.ndimage import gaussian_filter, map_coordinates

    height, width = (rows.schema.image_shape or ())[:2]
    aspects = np.full(len(rows), width / height) if rows.files is None else rows.files["aspect"]
    circles = np.outer(0.48 * RING_RATIO ** -np.arange(RINGS), np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES))
    harmonics, rings = np.arange(ANGLES // 3), np.empty((len(rows), RINGS, ANGLES // 3), np.complex64)
    for row, (pixels, aspect) in enumerate(zip(rows.x, aspects, strict=True)):
        grey = gaussian_filter(pixels.reshape(height, width, -1).mean(axis=2), (height / 64, width / 64))
        down, across = 0.5 + circles.imag * min(1, aspect), 0.5 + circles.real / max(1, aspect)
        shades = map_coordinates(grey, [down * height - 0.5, across * width - 0.5], order=1, mode="nearest")
        # Any two photographs may be light on one side and dark on the other. It is the detail that tells.
        rings[row] = np.fft.rfft(shades)[:, harmonics] * np.minimum(harmonics, 12)[None, :]
    return rings


def _of_length_1(rings: Rings) -> Rings:
    return rings / (np.linalg.norm(rings, axis=(1, 2), keepdims=True) + 1e-6)
