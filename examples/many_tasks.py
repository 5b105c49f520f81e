"""Fit 500 simulated tasks at once, and find the least reliable."""

import numpy as np
import pandas as pd

import gtjax as gt

design, random, tables = gt.Design("item", ["judge"]), np.random.default_rng(0), {}
for task in range(500):
    variances = {"item": random.uniform(0.1, 2.0), "judge": 0.1, "Residual": 1.0}
    model = gt.Model(design, variances, {"judge": 4})
    tables[f"task {task}"] = gt.simulate(model, n_items=random.integers(30, 80), seed=task)
ratings = pd.concat(tables, names=["task"]).reset_index("task")

fits = gt.fit_many(ratings, "score", design, by="task")
worst = fits.to_frame().nsmallest(5, "G")
print(worst[["task", "G", "G_lower", "G_upper", "Phi"]].round(3).to_string(index=False), end="\n\n")
print(fits[worst["task"].iloc[0]])
