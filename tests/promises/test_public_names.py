"""Programs are written against the public names and signatures, so they may only be added to."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import click

from feedmill.cli import COMMANDS
from feedmill.compat.namespace import Namespace
from feedmill.errors import FeedmillWarning

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = [
    "",
    ".transforms",
    ".readers",
    ".kernels",
    ".limits",
    ".torch",
    ".keras",
    ".ray",
    ".compat.tensorflow",
    ".compat.paddle",
]


def parameters(name, function):
    """A line for each parameter, so that adding a keyword changes no line."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = place if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else "keyword"
        yield f"{name} [{where}] {parameter.replace(annotation=parameter.empty)}"


def exported(module):
    members = vars(module)
    own = [name for name in members if name[0] != "_" and not inspect.ismodule(members[name])]
    return members.get("__all__", own)


def describe(name, value):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif isinstance(value, Namespace):
        for member in exported(value):
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value) and value.__module__.startswith("feedmill"):
        for member, attribute in inspect.getmembers(value):
            is_own = getattr(getattr(attribute, "fget", attribute), "__module__", "") or ""
            is_public = not member.startswith("_") or (
                member == "__init__" and name != "feedmill.Dataset"
            )
            if is_public and is_own.startswith("feedmill") and not inspect.isclass(attribute):
                yield from describe(f"{name}.{member}", attribute)


def public_names():
    yield from describe("feedmill.errors.FeedmillWarning", FeedmillWarning)
    for suffix in MODULES:
        module = importlib.import_module(f"feedmill{suffix}")
        for name in exported(module):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, module in COMMANDS.items():
        command = importlib.import_module(module).command
        for words, own in [("", command), *getattr(command, "commands", {}).items()]:
            prefix = f"$ feedmill {name} {words}".strip()
            yield prefix
            options = (p for p in own.params if isinstance(p, click.Option))
            yield from (f"{prefix} {flag}" for p in options for flag in p.opts + p.secondary_opts)


def test_nothing_public_has_gone_and_all_that_is_new_is_pinned(oracle):
    oracle("torch"), oracle("keras"), oracle("ray")
    current, pinned = set(public_names()), set(PINNED.read_text().splitlines())
    assert not pinned - current, "these were released, and must keep working"
    assert not current - pinned, f"make these private, or add them to {PINNED.name}"


def test_names_are_imported_when_they_are_first_used():
    script = """
import sys, feedmill as fm
assert set(fm.__all__) <= set(dir(fm)) and not hasattr(fm, "opne")
assert "feedmill.core" not in sys.modules
fm.errors.FeedmillWarning, fm.limits.RECORD_BYTES, fm.transforms.normalize, fm.open, fm.Loader
assert not {"pyarrow", "PIL", "rich", "requests", "feedmill.tools"} & set(sys.modules)
from feedmill import *
"""
    subprocess.run([sys.executable, "-c", script], check=True)
