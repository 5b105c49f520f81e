"""Imports point one way, and the examples in docstrings and examples/ run."""

import ast
import doctest
import importlib
import re
import runpy
from pathlib import Path

import jax
import pytest

import gtjax as gt

ROOT = Path(__file__).parents[1]
# Each stage may import those before it.
STAGES = [
    "errors",
    "runtime",
    "views",
    "declare",
    "tables",
    "panel",
    "results",
    "engines",
    "answers",
    "batches",
    "sharing",
    "cli",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("stage", STAGES)
def test_no_stage_imports_a_later_one(stage):
    later = tuple(f"gtjax.{name}" for name in STAGES[STAGES.index(stage) + 1 :])
    paths = [*ROOT.glob(f"gtjax/{stage}.py"), *ROOT.glob(f"gtjax/{stage}/*.py")]
    assert paths
    assert [name for path in paths for name in imports(path) if name.startswith(later)] == []


def test_kernels_know_neither_gtjax_nor_pandas():
    packages = {
        name.split(".")[0] for path in ROOT.glob("kernels/*/*.py") for name in imports(path)
    }
    assert "jax" in packages
    assert not packages & {"gtjax", "pandas"}


def test_docstring_examples_run_and_leave_jax_in_32_bits():
    modules = {"gtjax", *(getattr(gt, name).__module__ for name in gt.__all__)}
    outcomes = [doctest.testmod(importlib.import_module(module)) for module in sorted(modules)]
    assert sum(outcome.failed for outcome in outcomes) == 0 < sum(o.attempted for o in outcomes)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("script", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_examples_run(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    try:
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    finally:
        jax.config.update("jax_enable_x64", False)
    printed = capsys.readouterr().out
    assert "Phi" in printed
    if script == "train_a_scorer.py":
        held_out = list(map(float, re.findall(r"G (\d\.\d+),", printed)))
        assert held_out[-1] > max(held_out[:4]) + 0.1
    if script == "influential_items.py":
        assert "item 17" in printed.splitlines()[1]
