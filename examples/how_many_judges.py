"""From a pilot to a decision: how many judges and prompts make the scores reliable enough?"""

import gtjax as gt

design = gt.Design("item", ["judge", "prompt"])
scenario = gt.Model(
    design,
    {
        "item": 1.0,
        "judge": 0.15,
        "prompt": 0.02,
        "item:judge": 0.35,
        "item:prompt": 0.08,
        "judge:prompt": 0.03,
        "Residual": 0.3,
    },
    {"judge": 4, "prompt": 3},
    coef=3.0,
)
# A simulated pilot stands in for gt.read("ratings.csv").
ratings = gt.simulate(scenario, n_items=150, seed=1)

fit = gt.fit(ratings, "score", design)
study = gt.dstudy(fit, {"judge": [1, 2, 3, 4, 6], "prompt": [1, 2, 3]}).meeting(0.8)
print(fit, gt.reliability(fit), study, sep="\n\n")
study.plot().figure.savefig("dstudy.png", dpi=110)
