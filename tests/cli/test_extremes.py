"""`plan` and `epsilon` at the ends of their ranges."""

import pytest
from support import hushfed, hushfed_json, study

from hushfed.task.study.file import study_toml

SMALLEST = "--epsilon", 0.001, "--delta", 1e-30, "--rounds", 1_000_000


@pytest.fixture
def declared(tmp_path):
    (path := tmp_path / "study.toml").write_text(study_toml(study()))
    return path


@pytest.mark.long
def test_a_method_with_no_bound_does_not_stop_the_plan(declared):
    found = hushfed_json("plan", declared, *SMALLEST)
    assert 0.00099 < found["epsilon"] <= 0.001
    unbounded = [name for name, row in found["methods"].items() if not row["noise_multiplier"]]
    assert unbounded
    assert "no bound" in hushfed("plan", declared, *SMALLEST).stdout
    for method in unbounded:
        done = hushfed("plan", declared, *SMALLEST, "--accounting", method, expect=2)
        assert f"by {method}, no noise is enough" in done.stderr
        hushfed("epsilon", *SMALLEST, "--accounting", method, expect=2)
