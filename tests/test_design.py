import numpy as np
import pytest

import gtjax as gt

FACETS = ["evaluator", "prompt", "temp", "seed"]
DRIFT = {"temp": ["evaluator", "prompt"], "seed": "temp"}


def initials(design):
    return {"".join(column[0] for column in source.split(":")) for source in design.sources}


def test_nesting_gives_the_ten_source_model():
    design = gt.Design("item", FACETS, nested=DRIFT)
    assert initials(design) == {"i", "e", "p", "ie", "ip", "ep", "iep", "ept", "iept", "epts"}


def test_the_full_cell_is_a_source_only_with_replicates():
    assert gt.Design("item", ["judge"]).sources == ("item", "judge")
    assert gt.Design("item", ["judge"], replicates=2).sources == ("item", "judge", "item:judge")
    assert "merged into Residual" in repr(gt.Design("item", ["judge"]))


def test_interaction_orders_are_capped_separately():
    additive = gt.Design("item", FACETS, nested=DRIFT, item_interactions="additive")
    assert initials(additive) == {"i", "e", "p", "ie", "ip", "ep", "ept", "epts"}
    mains = gt.Design("item", FACETS, nested=DRIFT, instrument_interactions=1)
    assert initials(mains) == {"i", "e", "p", "ie", "ip", "iep", "ept", "iept", "epts"}
    pairs = gt.Design("item", FACETS, item_interactions=1, instrument_interactions=2)
    assert len(pairs.sources) == 5 + 10


def test_names_list_strata_then_object_then_facets():
    design = gt.Design(
        "response",
        ["judge"],
        nested={"response": "question"},
        random=["judge:response", "response"],
        replicates=2,
    )
    assert design.sources == ("question:response", "question:response:judge")


def test_objects_of_several_columns_and_facets_nested_in_them():
    design = gt.Design(["system", "topic"], ["rater"], nested={"rater": ["system", "topic"]})
    assert design.sources == ("system", "topic", "system:topic")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("i + a * b + i:a", "i a b i:a a:b"),
        ("~ 1 + i + a / b", "i a a:b"),
        ("i * (a + b)", "i a b i:a i:b"),
        ("i + (a + b) / c", "i a b a:b:c"),
        ("i + `a`:b:a", "i a:b"),
    ],
)
def test_formulas_expand_as_in_r(formula, expected):
    assert gt.Design("i", ["a", "b", "c"], random=formula).sources == tuple(expected.split())


@pytest.mark.parametrize("seed", range(20))
def test_a_design_is_rebuilt_by_listing_its_own_sources(seed):
    random, facets = np.random.default_rng(seed), list("abcde")
    columns = ["item", *facets]
    nested = {
        f: columns[random.integers(k + 1)] for k, f in enumerate(facets) if random.random() < 0.4
    }
    design = gt.Design("item", facets, nested=nested)
    assert design == gt.Design("item", facets, nested=nested, random=" + ".join(design.sources))
    for source in design.sources:
        members = source.split(":")
        assert all(nested[child] in members for child in members if child in nested)


@pytest.mark.parametrize("seed", range(5))
def test_garbled_formulas_only_raise_design_errors(seed):
    random = np.random.default_rng(seed)
    for _ in range(200):
        text = "".join(random.choice(list("iab+*/:()` 1"), random.integers(1, 10)))
        try:
            assert "i" in gt.Design("i", ["a", "b"], random=text).sources
        except gt.DesignError:
            continue


def test_the_largest_design_is_allowed():
    assert len(gt.Design("item", [f"f{k}" for k in range(11)], replicates=2).sources) == 4095


@pytest.mark.parametrize(
    ("facets", "keywords", "message"),
    [
        ([f"f{k}" for k in range(40)], {}, "41 columns; the limit is 12"),
        (["a", "a"], {}, "'a' twice"),
        (["item"], {}, "both the object and a facet"),
        (["a:b"], {}, "Rename"),
        ([], {}, "cannot be told from error"),
        (["a", "b"], {"nested": {"a": "b", "b": "a"}}, "nested in itself"),
        (["judge"], {"nested": {"jugde": "item"}}, "Did you mean 'judge'"),
        (["a"], {"nested": {"item": "a"}}, "Remove it from facets"),
        (["a"], {"random": "a"}, "must include the object"),
        (["judge"], {"random": "item + judg"}, "Did you mean 'judge'"),
        (["a"], {"random": "item + (a"}, "not closed"),
        (["a"], {"random": "(" * 500 + "item" + ")" * 500}, "50 deep"),
        (["a"], {"random": "item", "item_interactions": 1}, "one or the other"),
        (["a"], {"replicates": 0}, "whole number"),
    ],
)
def test_bad_designs_say_what_is_wrong(facets, keywords, message):
    with pytest.raises(gt.DesignError, match=message):
        gt.Design("item", facets, **keywords)
