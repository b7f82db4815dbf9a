"""Runs one test on our module and on the library that it stands in for."""

import importlib
import inspect

import pytest


def on_both_sides(ours, original):
    """Gives a test `library` and `device`. The original skips where it is not installed."""
    return pytest.mark.parametrize(
        ("library", "device"),
        [
            pytest.param(_Library(ours), "cpu", id="ours-cpu"),
            pytest.param(_Library(ours), "cuda", id="ours-cuda", marks=pytest.mark.gpu),
            pytest.param(_Library(original), "cuda", id="original", marks=pytest.mark.gpu),
        ],
    )


class _Library:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        load = importlib.import_module if "warpkiln" in self._name else pytest.importorskip
        return getattr(load(self._name), attribute)


def assert_same_signature(ours, original):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(ours) == parameters(original)
