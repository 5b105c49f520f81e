"""How large must a pilot be to pin down Phi for a final panel of three judges?"""

import gtjax as gt

guess = {"item": 1.0, "judge": 0.05, "Residual": 0.8}
model = gt.Model(gt.Design("item", ["judge"]), guess, {"judge": 3})
grid = {"n_items": [25, 50, 100, 200], "judge": [3, 6, 10]}
pilot = gt.pilot(model, grid, nsim=1000, seed=0, coefficient="Phi", width_target=0.2)
print(pilot)
pilot.plot().figure.savefig("pilot.png", dpi=150)
