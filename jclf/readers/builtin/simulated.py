"""Seeded simulators of the two problems in Jordan Moles's "Wall-E: El Compactador Terrestre de Basura"."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jclf.data.dataset import Dataset
from jclf.data.wording import Note
from jclf.errors import InputError


class Metal(NamedTuple):
    name: str
    conductivity: float
    """In MS/m."""
    density: float
    """In g/cm³."""
    density_range: float = 0.0
    """An alloy's density is uniform over this width, centred on `density`."""


METALS = (
    Metal("aluminium", 37.7, 2.7),
    Metal("beryllium", 31.3, 1.848),
    Metal("bronze", 7.4, 8.8, density_range=0.8),
    Metal("copper", 59.6, 8.96),
    Metal("gold", 45.2, 19.3),
    Metal("graphite", 61.0, 2.25),
    Metal("iridium", 19.7, 22.56),
    Metal("iron", 9.93, 7.86),
    Metal("lead", 4.81, 11.35),
    Metal("lithium", 10.8, 0.53),  # The post prints 5.30, but lithium floats on water.
    Metal("magnesium", 22.6, 1.75),
    Metal("mercury", 1.04, 13.545),
    Metal("molybdenum", 18.7, 10.2),
    Metal("nickel", 14.3, 8.9),
    Metal("osmium", 10.9, 22.61),
    Metal("palladium", 9.5, 12.0),
    Metal("platinum", 9.66, 21.45),
    Metal("potassium", 13.9, 0.85),
    Metal("silver", 63.0, 10.5),
    Metal("steel", 1.5, 7.8, density_range=0.6),
    Metal("tantalum", 7.61, 16.6),
    Metal("tin", 9.17, 7.29),
    Metal("titanium", 2.34, 4.5),
    Metal("tungsten", 8.9, 19.3),
    Metal("uranium", 3.8, 19.1),
    Metal("vanadium", 4.89, 6.1),
    Metal("zinc", 16.6, 7.15),
)
DENSITY_SD, DENSITY_FLOOR = 0.5, 0.0
CONDUCTIVITY_SD, CONDUCTIVITY_FLOOR = 1.0, 0.1

SCRAP_DENSITY_SD = 0.02
"""In `waste`, a metal sits close to its handbook density."""
PLASTIC_DENSITIES = (0.85, 1.53, 2.2)
PLASTIC_SHARES = (0.0, 0.98, 1.0)
"""The share of plastics lighter than each of `PLASTIC_DENSITIES`. In between they are uniform."""


def metals(per_metal: int = 300, seed: int = 0) -> Dataset:
    """Which of 27 metals is it? Handbook density and conductivity, blurred by impurities."""
    if per_metal < 1:
        raise InputError(f"per_metal must be at least 1, not {per_metal}.")
    rng = np.random.default_rng(seed)
    samples = pd.DataFrame(METALS).iloc[np.repeat(np.arange(len(METALS)), per_metal)]
    frame = pd.DataFrame(
        {
            "density": _draw_densities(samples, DENSITY_SD, rng).clip(DENSITY_FLOOR),
            "conductivity": rng.normal(samples["conductivity"], CONDUCTIVITY_SD).clip(CONDUCTIVITY_FLOOR),
            "metal": pd.Categorical(samples["name"]),
        }
    )
    note = f"Simulated data (seed {seed}): handbook values of 27 metals, plus noise."
    return Dataset(frame, "metal", name="metals").replace(notes=(Note("simulated", note),))


def waste(rows: int = 650, seed: int = 0) -> Dataset:
    """Metal or plastic, from density alone? Half of the rows are of each."""
    if rows < 2:
        raise InputError(f"rows must be at least 2, not {rows}.")
    rng = np.random.default_rng(seed)
    samples = pd.DataFrame(METALS).iloc[rng.integers(len(METALS), size=rows // 2)]
    metal = _draw_densities(samples, SCRAP_DENSITY_SD, rng)
    plastic = np.interp(rng.uniform(size=rows - len(metal)), PLASTIC_SHARES, PLASTIC_DENSITIES)
    frame = pd.DataFrame(
        {
            "density": np.concatenate([metal, plastic]),
            "material": np.repeat(["metal", "plastic"], [len(metal), len(plastic)]),
        }
    )
    note = f"Simulated data (seed {seed}): metals at their handbook densities, and plastics."
    return Dataset(frame, "material", name="waste").replace(notes=(Note("simulated", note),))


def metals_bayes_accuracy() -> float:
    """The best accuracy possible on `metals`: name the likeliest metal in each cell of a fine grid."""
    from scipy.special import ndtr

    # Each grid starts at the floor, so that its first cell holds exactly the clipped samples.
    densities, conductivities = np.arange(DENSITY_FLOOR, 26, 0.02), np.arange(CONDUCTIVITY_FLOOR, 70, 0.05)
    likeliest = np.zeros((len(densities), len(conductivities)))
    for metal in METALS:
        by_density = np.diff(_density_cdf(metal, DENSITY_SD, densities), prepend=0)
        by_conductivity = np.diff(ndtr((conductivities - metal.conductivity) / CONDUCTIVITY_SD), prepend=0)
        likeliest = np.maximum(likeliest, np.outer(by_density, by_conductivity))
    return float(likeliest.sum() / len(METALS))


def waste_bayes_accuracy() -> float:
    """The best accuracy possible on `waste`. No single threshold reaches it: some metals are very light."""
    densities = np.arange(0, 24, 0.001)
    metal = np.mean([_density_cdf(metal, SCRAP_DENSITY_SD, densities) for metal in METALS], axis=0)
    plastic = np.interp(densities, PLASTIC_DENSITIES, PLASTIC_SHARES)
    return float(np.maximum(np.diff(metal), np.diff(plastic)).sum() / 2)


def _draw_densities(samples: pd.DataFrame, sd: float, rng: np.random.Generator) -> Float[np.ndarray, " rows"]:
    """Uniform over its range for an alloy, and Gaussian for a pure metal."""
    centre, width = samples["density"].to_numpy(), samples["density_range"].to_numpy()
    return np.where(width > 0, rng.uniform(centre - width / 2, centre + width / 2), rng.normal(centre, sd))


def _density_cdf(metal: Metal, sd: float, at: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    from scipy.special import ndtr

    if metal.density_range:
        return ((at - metal.density) / metal.density_range + 0.5).clip(0, 1)
    return ndtr((at - metal.density) / sd)
