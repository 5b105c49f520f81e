"""Rank the items that most move Phi, by its gradient."""

import jax
import numpy as np

import gtjax as gt

jax.config.update("jax_enable_x64", True)

design = gt.Design("item", ["judge"])
model = gt.Model(design, {"item": 1.0, "judge": 0.1, "Residual": 0.4}, {"judge": 4})
scores = gt.simulate(model, n_items=60, seed=0)["score"].to_numpy(copy=True).reshape(60, 4)
scores[17] += [3.0, -3.0, 3.0, -3.0]  # The judges split on this one.

estimator = gt.Estimator(design, {"item": 60, "judge": 4})
phi, gradient = jax.value_and_grad(lambda scores: estimator(scores).Phi)(scores)

# The slope of Phi as an item's ratings move from where they are to their mean.
gain = np.sum(np.asarray(gradient) * (scores.mean(axis=1, keepdims=True) - scores), axis=1)
print(f"Phi is {phi:.3f}. Settling these items' disagreements would raise it fastest:")
for item in np.argsort(-gain)[:5]:
    print(f"  item {item}: slope {gain[item]:.4f}")
