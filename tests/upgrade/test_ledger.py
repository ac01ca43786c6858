"""A site's ledger as 0.1.0 wrote it."""

import shutil

import pytest
from upgrade.deployment import ROUNDS, SITES

from hushfed.client.state.folder import SiteFolder
from hushfed.dp.ledger import Ledger

READ = """
from hushfed.dp.ledger import Ledger, LedgerError
try:
    print(len(Ledger("ledger.sqlite", create=False).entries()))
except LedgerError as error:
    print(error)
"""


@pytest.mark.long
def test_it_keeps_its_spending_and_0_1_0_refuses_it_once_upgraded(old, old_deployment, tmp_path):
    state, before = old_deployment
    folder = SiteFolder(shutil.copytree(state / SITES[0], tmp_path / "site"))
    with Ledger(folder.path / "ledger.sqlite") as ledger:
        entries, head = ledger.entries(), ledger.head
    spent, policy = folder.spent(), folder.policy()
    was = before["budgets"][SITES[0]]["share_left"]
    assert policy.cap.share_left(spent) == pytest.approx(was)
    assert int(old.python("-c", READ, cwd=folder.path)) == len(entries), "reading changes nothing"

    with folder.establish(policy) as ledger:
        assert ledger.entries()[:-1] == entries
        assert ledger.holds(*head)
        _, (finished, killed) = ledger.check()
        assert (finished.ended, killed.ended) == (True, False)
        assert finished.used["training"] == 10 <= killed.used["training"] <= ROUNDS
        ledger.append(*killed.freeing())
    assert folder.spent() == spent
    assert b"from a later version" in old.python("-c", READ, cwd=folder.path)
