"""The programs in the manual and the examples of 0.1.0, as written, on the current code."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from upgrade.versions import CHECKOUT, current

import hushfed

pytestmark = pytest.mark.long
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the torch extra")
OWN_TASK = """
import numpy as np

class make_model:
    def initial_parameters(self):
        return np.zeros(3)

    def clipped_sum(self, parameters, inputs, targets, clip):
        gradients = (inputs @ parameters - targets)[:, None] * inputs
        return (clip / np.maximum(np.linalg.norm(gradients, axis=1), clip)) @ gradients

    def predict(self, parameters, inputs):
        return inputs @ parameters

def load_arrays(_):
    inputs = np.random.default_rng(0).normal(size=(4000, 3))
    return inputs, inputs @ [1.0, -1.0, 0.5]
"""


def blocks(old, page, language):
    text = (old.root / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert found
    return found


@pytest.mark.parametrize("page", ["tutorial.md", "accounting.md", "evidence.md"])
def test_a_page_s_commands_still_run(old, page, tmp_path):
    current.run("bash", "-ec", "\n".join(blocks(old, page, "sh")), cwd=tmp_path)


@pytest.mark.parametrize(
    "page",
    ["python.md", "accounting.md", "optimizer.md", pytest.param("pytorch.md", marks=needs_torch)],
)
def test_a_page_s_python_still_runs(old, page, tmp_path):
    current.python("-c", "\n".join(blocks(old, page, "python")), cwd=tmp_path)


def run_on_flower(program, home):
    (home / "private.py").write_text(program)
    current.python("-P", Path(__file__).with_name("flower_runtime.py"), cwd=home)
    (saved,) = (home / "runs").iterdir()
    return hushfed.load(saved)


def test_the_flower_app_for_tables_still_learns(old, tmp_path):
    for number in range(2):
        rows = (f"{age},no,{'yes' if age > 50 else 'no'}\n" for age in [*range(20, 80)] * 50)
        (tmp_path / f"{number}.csv").write_text("age,smoker,readmitted\n" + "".join(rows))
    run = run_on_flower(blocks(old, "flower.md", "python")[0], tmp_path)
    assert list(run.predict({"age": [22, 78], "smoker": ["no", "no"]})) == ["no", "yes"]


def test_the_flower_app_for_arrays_still_learns(old, tmp_path):
    (tmp_path / "task.py").write_text(OWN_TASK)
    run = run_on_flower(blocks(old, "flower.md", "python")[1], tmp_path)
    assert run.parameters == pytest.approx([1.0, -1.0, 0.5], abs=0.3)


def uses_of_hushfed(script):
    """Its imports from Hushfed and its `hushfed.NAME`s, without the other libraries it needs."""
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
            line = ast.unparse(node)
            if re.match(r"(from |import )?hushfed\b", line):
                yield line


def assert_runs_from_this_checkout(lines, folder):
    """An editable install of another checkout would supply a module that this one has lost."""
    where = "print(*(m.__file__ for n, m in sys.modules.items() if n[:7] == 'hushfed'), sep='\\n')"
    program = "\n".join(["import sys", *lines, where])
    files = current.python("-c", program, cwd=folder).decode().splitlines()
    assert files
    assert [file for file in files if not Path(file).resolve().is_relative_to(CHECKOUT)] == []


@needs_torch
def test_the_example_scripts_imports_still_resolve(old, tmp_path):
    lines = [line for file in old.root.glob("examples/*.py") for line in uses_of_hushfed(file)]
    assert "from hushfed.task.torch import TorchModel" in lines
    assert_runs_from_this_checkout(lines, tmp_path)


def test_the_flower_example_still_imports(old, tmp_path):
    lines = [
        f"sys.path.insert(0, {str(old.root / 'examples' / 'flower')!r})",
        "from readmission.coordinator import app",
        "from readmission.site import app",
    ]
    assert_runs_from_this_checkout(lines, tmp_path)
