"""Agreement statistics against other implementations."""

import krippendorff
import numpy as np
import pytest
from statsmodels.stats import inter_rater

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge"])


def grades(seed):
    scores = oracles.panel(seed, item=30, judge=5)["score"].to_numpy().reshape(30, 5)
    return np.array([1.0, 2.0, 3.0, 7.0])[np.digitize(scores, [-1, 0, 1])]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("family", "metric"), [(None, "interval"), ("ordinal", "ordinal"), ("categorical", "nominal")]
)
def test_alpha_with_gaps(seed, family, metric):
    ratings = np.where(np.random.default_rng(seed).random((30, 5)) < 0.45, np.nan, grades(seed))
    found = oracles.row(gt.agreement(ratings, "grade", DESIGN, family=family))
    assert found["alpha"] == pytest.approx(
        krippendorff.alpha(ratings.T, level_of_measurement=metric)
    )


def test_kappa_and_raw_agreement_of_text_labels():
    ratings = grades(0)
    table = oracles.grid(item=30, judge=5).assign(grade=[f"g{value}" for value in ratings.ravel()])
    found = oracles.row(gt.agreement(table, "grade", DESIGN))
    assert found["kappa"] == pytest.approx(
        inter_rater.fleiss_kappa(inter_rater.aggregate_raters(ratings)[0])
    )
    pairs = [ratings[:, a] == ratings[:, b] for a in range(5) for b in range(a)]
    assert (found["agreement"], found["metric"]) == (pytest.approx(np.mean(pairs)), "nominal")


def test_identical_ratings_agree_but_have_no_kappa():
    found = gt.agreement(np.ones((5, 3)), "grade", DESIGN)
    assert oracles.row(found)["agreement"] == 1
    assert "the items do not vary" in repr(found)
