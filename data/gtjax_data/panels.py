"""Three public panels of LLM ratings: where their files are, and how their outcomes are coded.

In each, four models rated 100 texts under three prompts, six temperatures and three seeds.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

CREDIT = (
    "Liu, J. (2026), LLM Annotation Reliability: A Generalizability Theory Analysis of Hate Speech, "
    "Mental Health, and Drug Review Tasks, doi:10.17605/OSF.IO/K9CAJ"
)
LICENCE = "CC BY 4.0"

IDS = {
    "item": "item_id",
    "evaluator": "evaluator",
    "prompt": "prompt_type",
    "temp": "temperature",
    "seed": "seed",
}


class File(NamedTuple):
    url: str
    md5: str
    corpus: str  # Where the rated texts came from.


FILES = {
    "hate_labeling_final.csv": File(
        "https://osf.io/download/69e524194f19c8ae52affcfd/",
        "ce3b4c82acaf957c183adcab192013e6",
        "HateXplain (Mathew et al., 2021)",
    ),
    "mh_labeling_final.csv": File(
        "https://osf.io/download/69e5242881add1ab75fd88e6/",
        "93824779124843e34c426c8988dd629e",
        "Sentiment Analysis for Mental Health (Sarkar)",
    ),
    "drug_labeling_final.csv": File(
        "https://osf.io/download/63zr5/",
        "b5ca9480feb284c5a71971cd4b33a6a9",
        "the UCI Drug Review corpus (Gräßer et al., 2018)",
    ),
}


class OutcomeSet(NamedTuple):
    file: str
    family: str
    outcomes: Mapping[str, tuple[str, ...]]  # The columns of each; several flags are joined by OR.
    scores: Mapping[Any, int]  # Every label that the file may hold, in order, with its number.
    description: str


def _in_order(*labels: Any) -> dict[Any, int]:
    return {label: score for score, label in enumerate(labels, 1)}


def _flags(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}_present" for name in names)


_HATE, _HEALTH, _DRUG = FILES
_FLAG = {"FALSE": 0, "TRUE": 1, 0: 0, 1: 1}
_CONDITIONS = _in_order(
    "NORMAL", "STRESS", "ANXIETY", "DEPRESSION", "BIPOLAR", "PERSONALITY_DISORDER", "SUICIDAL"
)
_SIX = ("depression", "anxiety", "suicidal", "stress", "bipolar", "personality_disorder")

SETS = {
    "hate_speech": OutcomeSet(
        _HATE, "ordinal", {"score": ("severity",)}, _in_order(1, 2, 3), "normal, offensive or hate"
    ),
    "mental_health_7L": OutcomeSet(
        _HEALTH,
        "gaussian",
        {"score": ("label",)},
        _CONDITIONS,
        "seven conditions as a working score, not a clinical scale",
    ),
    "mental_health_3L": OutcomeSet(
        _HEALTH,
        "gaussian",
        {"score": ("label",)},
        dict(zip(_CONDITIONS, (1, 1, 2, 2, 3, 3, 3), strict=True)),
        "three groups of conditions as a working score, not a clinical scale",
    ),
    "mental_health_6flag": OutcomeSet(
        _HEALTH,
        "binary",
        {name: _flags(name) for name in _SIX},
        _FLAG,
        "whether the text shows signs of each of six conditions",
    ),
    "mental_health_3group": OutcomeSet(
        _HEALTH,
        "binary",
        {
            "stress": _flags("stress"),
            "anxiety_depression": _flags("anxiety", "depression"),
            "bipolar_personality_suicidal": _flags("bipolar", "personality_disorder", "suicidal"),
        },
        _FLAG,
        "whether the text shows signs of any condition in each of three groups",
    ),
    "mental_health_nominal": OutcomeSet(
        _HEALTH, "categorical", {"label": ("label",)}, _CONDITIONS, "seven conditions, unordered"
    ),
    "drug_review": OutcomeSet(
        _DRUG,
        "ordinal",
        {"score": ("severity",)},
        _in_order(1, 2, 3, 4, 5),
        "a review's sentiment, from very negative to very positive",
    ),
    "drug_review_4aspect": OutcomeSet(
        _DRUG,
        "ordinal",
        {name: (f"ai_{name}",) for name in ("efficacy", "safety", "burden", "cost")},
        _in_order("NEGATIVE", "NEUTRAL", "POSITIVE"),
        "a review's sentiment on four aspects; neutral also means not mentioned",
    ),
}
