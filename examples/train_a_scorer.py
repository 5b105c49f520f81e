"""Train a small scorer with G as a term of its loss, and watch G rise on held-out items.

Each item is seen under four paraphrases. Some features carry its quality, and others shift with
the wording. A few noisy ratings teach the scorer to use both; G teaches it to ignore the wording.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import gtjax as gt

jax.config.update("jax_enable_x64", True)

ITEMS, PARAPHRASES, RATED = 100, 4, 12
random = np.random.default_rng(0)


def sample() -> tuple[np.ndarray, np.ndarray]:
    content = random.normal(size=(ITEMS, 1, 3)) + 0.3 * random.normal(size=(ITEMS, PARAPHRASES, 3))
    wording = 2.0 * random.normal(size=(ITEMS, PARAPHRASES, 8))
    return np.concatenate([content, wording], axis=-1), content.mean(axis=1).sum(axis=-1)


(features, quality), (held_out, _) = sample(), sample()
estimator = gt.Estimator(
    gt.Design("item", ["paraphrase"]), {"item": ITEMS, "paraphrase": PARAPHRASES}
)
optimizer = optax.adam(0.02)


def score(scorer: eqx.nn.MLP, inputs: np.ndarray) -> jax.Array:
    return jax.vmap(jax.vmap(scorer))(inputs)


def loss(scorer: eqx.nn.MLP, weight: jax.Array) -> jax.Array:
    scores = score(scorer, features)
    error = jnp.mean((scores[:RATED, 0] - quality[:RATED]) ** 2)
    return error + weight * (1.0 - estimator(scores).G)


@eqx.filter_jit
def step(scorer: eqx.nn.MLP, state: optax.OptState, weight: jax.Array) -> tuple:
    updates, state = optimizer.update(eqx.filter_grad(loss)(scorer, weight), state)
    return eqx.apply_updates(scorer, updates), state


for weight in (0.0, 2.0):
    scorer = eqx.nn.MLP(11, "scalar", 8, 1, key=jax.random.key(0))
    state = optimizer.init(eqx.filter(scorer, eqx.is_array))
    print(f"Weight on G: {weight}")
    for done in range(301):
        if done % 100 == 0:
            found = estimator(score(scorer, held_out))
            print(f"  step {done:3}: held-out G {found.G:.3f}, Phi {found.Phi:.3f}")
        scorer, state = step(scorer, state, jnp.asarray(weight))
