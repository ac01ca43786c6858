"""A state folder keeps its keys from the machine's other users."""

import sys
from pathlib import Path

import pytest

from hushfed.client import open_site
from hushfed.task.errors import InputError


@pytest.fixture
def state(tmp_path):
    """A folder that anyone may read, beside a table."""
    (tmp_path / "a.csv").write_text("x,y\n1,no\n2,yes\n", "utf-8")
    (folder := tmp_path / "state").mkdir()
    folder.chmod(0o755)
    return folder


if sys.platform == "win32":

    def test_only_its_user_the_system_and_administrators_are_let_in(state):
        import win32api
        import win32security as security

        open_site(state, state.with_name("a.csv"), max_epsilon=1)
        user = security.LookupAccountName(None, win32api.GetUserName())[0]
        allowed = {security.ConvertSidToStringSid(user), "S-1-5-18", "S-1-5-32-544"}
        for path in (state, state / "policy.json", state / "ledger.sqlite"):
            found = security.GetFileSecurity(str(path), security.DACL_SECURITY_INFORMATION)
            rules = found.GetSecurityDescriptorDacl()
            let_in = [rules.GetAce(n)[2] for n in range(rules.GetAceCount())]
            assert set(map(security.ConvertSidToStringSid, let_in)) <= allowed

else:

    def test_a_folder_that_stays_open_to_others_gets_no_key(state, monkeypatch):
        monkeypatch.setattr(Path, "chmod", lambda *_: None)  # as on a mounted Windows share
        with pytest.raises(InputError, match="cannot keep other users out"):
            open_site(state, state.with_name("a.csv"), max_epsilon=1)
        assert list(state.iterdir()) == []
