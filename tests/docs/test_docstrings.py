"""Docstrings' examples run, and the manual's public names describe all their parameters."""

import doctest
import enum
import inspect
import os
import pkgutil
import re
from pathlib import Path

import pytest

import hushfed
from hushfed import dp

# A module stands for the public functions and classes that it defines.
PUBLIC = [
    *(f"hushfed.dp:{name}" for name in dp.__all__),
    *(f"hushfed:{name}" for name in hushfed.__all__),
    "hushfed.client:client_app",
    "hushfed.client:open_site",
    "hushfed.server:PrivateStrategy",
    "hushfed.server:server_app",
    "hushfed.example:example_sites",
    "hushfed.dp.ledger:Entry",
    "hushfed.dp.ledger:Ledger",
    "hushfed.task.model:CountingModel",
    "hushfed.task.model:Model",
    "hushfed.task.tables:read_table",
    "hushfed.task.torch:TorchModel",
]

# The extra that installs each optional library.
EXTRAS = {"torch": "torch", "ray": "ray", "peft": "examples", "transformers": "examples"}


def modules_with_examples():
    """Found by their source, so that collecting the tests imports none of them."""
    root = Path(hushfed.__file__).parent
    for folder, _, files in os.walk(root, followlinks=True):  # a checkout links its subpackages
        for path in (Path(folder, file) for file in files if file.endswith(".py")):
            if b">>>" in path.read_bytes():
                parts = path.relative_to(root).with_suffix("").parts
                yield ".".join(["hushfed", *parts]).removesuffix(".__init__")


def resolve(name):
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        pytest.skip(f"{name} needs the `{EXTRAS[error.name]}` extra")


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "hushfed"


def documented_parts(value):
    """A function; or a class with its public methods and properties; or a module's own."""
    if inspect.ismodule(value):
        for name, member in vars(value).items():
            own = callable(member) and member.__module__.startswith(value.__name__)
            if own and not name.startswith("_"):
                yield from documented_parts(member)
        return
    yield value
    if inspect.isclass(value):
        for name, member in inspect.getmembers_static(value):
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
                yield function


def parameters(value):
    if inspect.isclass(value):
        if issubclass(value, enum.Enum):
            return list(value.__members__)
        if not is_ours(value.__init__) and issubclass(value, Exception):
            return []
        if getattr(value, "_is_protocol", False):
            return []
    return [name for name in inspect.signature(value).parameters if name not in ("self", "cls")]


def faults(value):
    """A parameter counts as described by a line such as `name: ...` or `name, other: ...`."""
    # A class must not pass on its base's docstring, or on the signature that a dataclass gets.
    text = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    if not text or text.startswith(f"{value.__name__}("):
        return [f"{value.__qualname__} has no docstring"]
    heads = re.findall(r"^ +(\**\w+(?:, \**\w+)*): ", text, re.M)
    described = set(re.findall(r"\w+", " ".join(heads)))
    missing = [name for name in parameters(value) if name not in described]
    return [f"{value.__qualname__} does not describe {name}" for name in missing]


@pytest.mark.parametrize("name", sorted(modules_with_examples()))
def test_a_modules_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = resolve(f"{name}:")
    for library in re.findall(r">>> (?:import|from) (\w+)", inspect.getsource(module)):
        if library in EXTRAS:
            resolve(f"{library}:")
    failed, attempted = doctest.testmod(module, verbose=False, optionflags=doctest.ELLIPSIS)
    assert attempted, "doctest does not find this module's examples"
    assert not failed, "the captured output shows each failed example"


def test_the_search_for_examples_enters_subpackages():
    assert "hushfed.dp.accounting.pld.accountant" in modules_with_examples()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_describes_its_parameters(name):
    parts = list(documented_parts(resolve(name)))
    assert parts
    assert [fault for part in parts for fault in faults(part)] == []


def test_a_parameter_that_is_only_mentioned_is_not_described():
    def scale(values, factor):
        """Multiply by a factor.

        Args:
            values: What to multiply.
        """

    (fault,) = faults(scale)
    assert fault.endswith("scale does not describe factor")
