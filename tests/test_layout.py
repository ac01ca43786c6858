"""What the architecture page says of the source is true."""

import ast
import re
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8"))
    for top in ("client", "dp", "hushfed", "protos", "server", "task")
    for path in (ROOT / top).rglob("*.py")
    if "_pb2" not in path.name
    if not any(parent.is_symlink() for parent in path.parents if ROOT in parent.parents)
}
ENGINE = ("client/", "server/", "dp/gate.py", "task/protocol/", "hushfed/evidence/verify.py")


def nodes(kind, prefixes=("",)):
    for name, tree in SOURCE.items():
        if name.startswith(prefixes):
            yield from ((name, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_one_module_holds_flower_s_private_names():
    public = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}
    imported = [(name, node.module) for name, node in nodes(ast.ImportFrom)]
    imported += [(name, alias.name) for name, node in nodes(ast.Import) for alias in node.names]
    private = {
        name for name, module in imported if module.startswith("flwr") and module not in public
    }
    assert private == {"protos/flower.py"}


def test_the_engine_names_no_stage_and_no_model():
    words = re.compile("survey|scales|training|evaluation|linear|mlp")
    texts = [(name, n.value) for name, n in nodes(ast.Constant, ENGINE) if isinstance(n.value, str)]
    texts += [(name, node.attr) for name, node in nodes(ast.Attribute, ENGINE)]
    assert len(texts) > 1000
    assert [(name, text) for name, text in texts if words.fullmatch(text)] == []


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes(ast.ClassDef) if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_folder_is_installed_and_says_what_belongs_in_it():
    folders = {Path(name).parent for name in SOURCE}
    packages = {
        ".".join(["hushfed", *f.parts]).replace("hushfed.hushfed", "hushfed") for f in folders
    }
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert set(settings["tool"]["setuptools"]["packages"]) == packages
    assert all(ast.get_docstring(SOURCE[f"{folder.as_posix()}/__init__.py"]) for folder in folders)
