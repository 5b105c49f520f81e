"""`gt.Estimator` inside JAX transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gtjax as gt
import oracles

ONE = gt.Design("item", ["judge"])
TWO = gt.Design("item", ["judge", "prompt"])


def scores(seed, covariances, **sizes):
    drawn = oracles.draw(oracles.grid(**sizes), covariances, seed)
    return drawn.reshape(*sizes.values(), -1).squeeze()


def refit(values, design=ONE):
    outcomes = ["a", "b"] if values.ndim > len(design.columns) else "a"
    fit = gt.fit(values, outcomes, design, control=gt.Control(tolerance=1e-5))
    return gt.reliability(fit, interval=None).to_frame()["Phi"].sum()


def slope(function, point, direction, step=1e-4):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def test_gradient_and_hessian_match_refits_with_components_at_zero(x64, compilations):
    sizes = {"item": 12, "judge": 3, "prompt": 2}
    values = scores(1, {"item": 1.0, "judge": 0.3, "Residual": 1.0}, **sizes)
    fit, estimator = gt.fit(values, "a", TWO), gt.Estimator(TWO, sizes)
    assert fit.components["at_boundary"].any()
    found = estimator(values)
    assert found.converged
    assert found.deviance == pytest.approx(fit.deviance)
    np.testing.assert_allclose(
        found.parameters.covariances[:, 0, 0], oracles.variances(fit), atol=1e-8
    )

    direction = np.random.default_rng(0).normal(size=values.shape)
    gradient = jax.jit(jax.grad(lambda v: estimator(v).Phi))
    expected = slope(lambda v: refit(v, TWO), values, direction)
    assert np.vdot(gradient(values), direction) == pytest.approx(expected, rel=1e-5)
    bend = jax.jit(jax.hessian(lambda t: estimator(values + t * direction).Phi))(0.0)
    assert bend == pytest.approx(np.vdot(slope(gradient, values, direction), direction), rel=1e-5)

    compilations.clear()
    gradient(values + direction)
    assert not compilations


@pytest.mark.parametrize("masked", [False, True])
def test_two_outcomes_with_a_singular_source(x64, masked):
    covariances = {"item": np.eye(2) + 0.5, "judge": 0.2 * np.ones((2, 2)), "Residual": np.eye(2)}
    values, random = scores(2, covariances, item=15, judge=3), np.random.default_rng(0)
    mask = random.random(values.shape) > 0.12 if masked else None
    blank = np.where(mask, 0.0, np.nan) if masked else 0.0
    assert gt.fit(values + blank, ["a", "b"], ONE).components["at_boundary"].any()
    estimator = gt.Estimator(ONE, {"item": 15, "judge": 3})
    direction = random.normal(size=values.shape)
    value, gradient = jax.jit(jax.value_and_grad(lambda v: estimator(v, mask).Phi.sum()))(
        values + blank
    )
    assert value == pytest.approx(refit(values + blank), rel=1e-6)
    expected = slope(refit, values + blank, direction, 1e-3)
    assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-3)


def test_a_failed_fit_does_not_sink_its_batch(x64):
    batch = np.stack(
        [scores(seed, {"item": 1.0, "Residual": 1.0}, item=15, judge=3) for seed in range(3)]
    )
    batch[1] = 2.0
    estimator = gt.Estimator(ONE, {"item": 15, "judge": 3})

    def total(batch):
        found = jax.vmap(estimator)(batch)
        return jnp.sum(found.Phi, where=found.converged), found

    gradient, found = jax.jit(jax.grad(total, has_aux=True))(batch)
    assert found.converged.tolist() == [True, False, True]
    assert found.Phi[2] == pytest.approx(refit(batch[2]))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("method", ["pairwise", "laplace"])
def test_labels_agree_with_fit(x64, method):
    labels = 1.0 * (scores(3, {"item": 1.0, "judge": 0.3, "Residual": 1.0}, item=40, judge=4) > 0)
    fit = gt.fit(labels, "a", ONE, family="binary", estimator=method)
    estimator = gt.Estimator(ONE, {"item": 40, "judge": 4}, family="binary", estimator=method)
    found = estimator(labels)
    assert pytest.approx(oracles.row(gt.reliability(fit, scale="observed"))["G"]) == found.G
    np.testing.assert_allclose(
        found.parameters.covariances[:, 0, 0], oracles.variances(fit), atol=1e-4
    )
    np.testing.assert_allclose(found.parameters.coef, fit.coef, atol=1e-4)
    if method == "pairwise":
        table = oracles.grid(item=40, judge=4).assign(a=labels.ravel())
        step = np.array([1.0, 0.5, 0.0])

        def dense(t):
            moved = dict(oracles.variances(fit) + t * step)
            return oracles.laplace_deviance(table, fit, moved, fit.coef + t)

        def ours(t):
            covariances, coef = found.parameters
            moved = type(found.parameters)(covariances + t * step[:, None, None], coef + t)
            return estimator.deviance(moved, labels)

        value, derivative = jax.jit(jax.value_and_grad(ours))(0.0)
        assert value == pytest.approx(dense(0.0), rel=1e-6)
        assert derivative == pytest.approx(slope(dense, 0.0, 1.0), rel=1e-4)


def test_bad_input_is_refused_before_compiling(compilations):
    estimator = gt.Estimator(ONE, {"item": 5, "judge": 2})
    with pytest.raises(gt.DesignError, match="jax_enable_x64"):
        estimator(np.zeros((5, 2)))
    with jax.enable_x64(), pytest.raises(gt.DataError, match=r"shape \(2, 5\).*'item', 'judge'"):
        estimator(np.zeros((2, 5)))
    with pytest.raises(gt.DesignError, match=r"'judge' must be a whole number, 2 or more"):
        gt.Estimator(ONE, {"item": 5, "judge": 1})
    assert not compilations


def test_a_declared_grade_may_be_absent(x64):
    grades = np.digitize(
        scores(3, {"item": 1.0, "judge": 0.3, "Residual": 1.0}, item=40, judge=4), [-1, 1]
    )
    family = gt.Family("ordinal", levels=[-1, 0, 0.5, 1, 2, 3])
    fit = gt.fit(grades, "a", ONE, family=family)
    found = gt.Estimator(ONE, {"item": 40, "judge": 4}, family=family)(grades)
    assert pytest.approx(oracles.row(gt.reliability(fit, scale="observed"))["G"]) == found.G
    # An empty grade repeats a threshold, which then weighs twice in the judges' severities.
    item, judge, _ = found.parameters.covariances[:, 0, 0] - oracles.variances(fit).to_numpy()
    assert abs(item) < 1e-4
    assert abs(judge) < 0.01
