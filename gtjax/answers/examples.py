"""Example ratings that need no file and no network."""

import math

import numpy as np
import pandas as pd

from gtjax.declare.design import Design
from gtjax_data import hate_speech


def hate_speech_demo() -> tuple[pd.DataFrame, Design, str]:
    """Simulated ratings with the published mean squares, their design, and a label saying so."""
    levels, random = hate_speech.LEVELS, np.random.default_rng(0)
    scores = np.full(tuple(levels.values()), 2.0)
    for effect, mean_square in hate_speech.MEAN_SQUARES.items():
        members = effect.split(":")
        noise = random.standard_normal([n if axis in members else 1 for axis, n in levels.items()])
        # Centred along each of its axes, the noise lies wholly in this effect's stratum.
        for position, axis in enumerate(levels):
            if axis in members:
                noise -= noise.mean(axis=position, keepdims=True)
        df = math.prod(levels[axis] - 1 for axis in members)
        scores += noise * math.sqrt(df * mean_square / (np.mean(noise**2) * scores.size))
    index = pd.MultiIndex.from_product([range(1, n + 1) for n in levels.values()], names=[*levels])
    design = Design(
        "item",
        ["evaluator", "prompt", "temp", "seed"],
        nested={"temp": ["evaluator", "prompt"], "seed": "temp"},
    )
    label = (
        "These ratings are simulated. They are rescaled to the published mean squares of a real "
        f"hate-speech panel ({hate_speech.CREDIT}), so the results below are that panel's."
    )
    return pd.DataFrame({"score": scores.ravel()}, index).reset_index(), design, label
