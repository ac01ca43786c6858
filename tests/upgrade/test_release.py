"""The other tests here mean nothing unless each process runs the version that they intend."""

import json
from pathlib import Path

import pytest
from upgrade.versions import OLD_VERSION, current

WHERE = """
import json, sys
import hushfed.cli, hushfed.client, hushfed.dp, hushfed.protos, hushfed.server, hushfed.task
hushfed.simulate, hushfed.load
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.startswith("hushfed")]))
"""


@pytest.mark.long
@pytest.mark.parametrize("which", ["old", "current"])
def test_a_process_imports_only_its_own_version_s_files(old, tmp_path, which):
    version = old if which == "old" else current
    files = [Path(file).resolve() for file in json.loads(version.python("-c", WHERE, cwd=tmp_path))]
    assert [file for file in files if not file.is_relative_to(version.root)] == []
    folders = {file.relative_to(version.root).parts[0] for file in files}
    assert folders >= {"hushfed", "client", "dp", "protos", "server", "task"}


@pytest.mark.long
def test_only_the_old_command_calls_itself_0_1_0(old, tmp_path):
    assert old.hushfed("--version", cwd=tmp_path).split()[-1].decode() == OLD_VERSION
    assert current.hushfed("--version", cwd=tmp_path).split()[-1].decode() != OLD_VERSION
