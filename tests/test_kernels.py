"""Derivatives that are written in closed form, and kernels that run both on the host and in a trace."""

import jax
import numpy as np
import pytest
from scipy import stats

from gtjax.kernels import coefficients, cone, linalg, pairs, strata
from gtjax.runtime import on_host


def close(found, expected, **tolerance):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, **tolerance), found, expected)


def test_the_strata_have_the_derivatives_of_their_wishart_likelihood(x64):
    random = np.random.default_rng(0)
    df = np.array([0.0, 30, 4, 120])
    loadings = np.array([[5.0, 31, 1], [5, 0, 1], [0, 31, 1], [0, 0, 1]])
    roots = random.normal(size=(4, 2, 40)) * np.sqrt(loadings.sum(axis=1))[:, None, None]
    data = strata.Strata(linalg.pack(roots @ roots.mT / 40), df, loadings)

    def deviance(point):
        expected = linalg.unpack(loadings @ point.reshape(3, 3))
        traces = jax.numpy.linalg.trace(jax.numpy.linalg.solve(expected, roots @ roots.mT / 40))
        return df @ (jax.numpy.linalg.slogdet(expected)[1] + traces)

    start = np.tile(linalg.pack(np.eye(2)), (3, 1))
    free = cone.Cone(np.tile(np.eye(3), (3, 1, 1)), np.zeros((3, 3)))
    value, gradient = jax.jit(jax.value_and_grad(deviance))(start.ravel())
    close(strata.expand(start, data)[:2], (value, gradient), rtol=1e-10)
    found = on_host(strata.fit)(data, start, free, 1e-9, 100)
    hessian = jax.jit(jax.hessian(deviance))(found.point)
    close(found.curvature.vcov, 2 * np.linalg.inv(hessian), rtol=1e-7)
    close(jax.jit(strata.fit)(data, start, free, 1e-9, 100).point, found.point, rtol=1e-8)


@pytest.mark.parametrize("size", [5, 20])
def test_a_definite_system_is_solved_and_any_other_is_flagged(x64, size):
    root = np.random.default_rng(0).normal(size=(size, 2 * size))
    matrix, vector = root @ root.T, root[:, 0]
    for solve in (linalg.solve_definite, jax.jit(linalg.solve_definite)):
        close(matrix @ solve(matrix, vector), vector, atol=1e-12)
        assert np.isnan(solve(matrix - np.trace(matrix) / size * np.eye(size), vector)).all()


@pytest.mark.parametrize("correlation", [-0.9, 0.0, 0.4, 0.999])
def test_the_excess_is_that_of_the_bivariate_normal(correlation):
    joint = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf([0.3, -1.1])
    found = pairs.excess(np.array(0.3), np.array(-1.1), np.array(correlation))
    assert found == pytest.approx(joint - stats.norm.cdf([0.3, -1.1]).prod(), abs=1e-7)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_a_polychoric_angle_moves_with_the_margins_as_its_slopes_say(link):
    """On a table that the model fits exactly, where Fisher's slopes are the true ones."""
    latent, counts = pairs.Mixture.of(link, 0.5, 0.3), np.array([[3e5, 5e5, 2e5]])
    margins = pairs.Margins(counts, latent)
    cuts, shared = margins.cuts[0], np.full((1, 1), 0.3)
    corners = pairs.Joint(cuts[:, None], cuts[None], shared, latent, latent).excess()
    table = np.diff(np.diff(np.pad(corners, 1)), axis=0) + margins.chances.T * margins.chances
    labels, change = pairs.Labels(counts, latent), np.array([[3.0, -1.0, 2.0]])

    def fitted(step):
        moved = labels._replace(counts=counts + step * change)
        return pairs.polychoric(1e6 * table[None, None, :, None], moved, labels)

    found = fitted(0.0)
    assert found.largest * np.cos(found.angle[0]) == pytest.approx(0.3)
    slope = (fitted(50.0).angle - fitted(-50.0).angle) / 100
    assert np.vdot(found.by_margin[0], change) == pytest.approx(slope[0], rel=1e-3)


@pytest.mark.parametrize("entries", [1, 3])
@pytest.mark.parametrize("pivotal", [False, True])
def test_complex_steps_on_the_host_give_the_standard_errors_of_autodiff(x64, entries, pivotal):
    random = np.random.default_rng(0)
    components = np.array([[2.0, 0.4, 1.0], [0.3, 0.1, 0.2], [1.0, -0.2, 1.5]])[:, :entries]
    weights = np.array([[[1, 0, 0], [0, 0, 1 / n], [0, 1 / n, 0]] for n in (1, 4)])
    draws = components[..., None] + 0.1 * random.normal(size=(3, entries, 200))
    arguments = weights, components, np.cov(draws.reshape(-1, 200)), draws if pivotal else None, 0.9
    traced = jax.jit(coefficients.study, static_argnums=4)(*arguments)
    close(coefficients.study(*arguments), traced, rtol=1e-9)
