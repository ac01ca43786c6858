"""Sites in threads, each with its own key, connection and ledger.

Its arguments are `TRUST TOKEN TABLE [TOKEN TABLE]...`.
`hushfed join` starts a process to read its table, which hundreds at once could not afford.
"""

import sys
from pathlib import Path
from threading import Thread

from benchmarks.scripts.deployment import MAX_EPSILON
from hushfed.client.app import client_app
from hushfed.client.connection import serve
from hushfed.client.guard import Guard
from hushfed.client.site import Site
from hushfed.client.source import Source
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.identity import Identity, enrol
from hushfed.protos.keys import load_key
from hushfed.protos.token import Token
from hushfed.task.data.reader import Outline
from hushfed.task.data.sources import site_records
from hushfed.task.tables import Table, read_table


def run_site(identity: Identity, table: Table, folder: SiteFolder, trust: str) -> None:
    folder.path.mkdir()
    with folder.establish(folder.propose(trust=trust, max_epsilon=MAX_EPSILON)) as ledger:
        outline = Outline(rows=len(table), units=len(table))
        source = Source(lambda study: site_records(table, study), outline, "")
        site = Site(source, Guard(folder, ledger), identity=load_key(identity.key.encode()))
        serve(client_app(lambda _: site), identity, terms=folder.terms().model_dump_json)


def main(trust: str, *words: str) -> None:
    for token, path in zip(map(Token.parse, words[::2]), map(Path, words[1::2]), strict=True):
        identity, folder = enrol(Identity.for_token(token), token), SiteFolder(path.with_suffix(""))
        Thread(target=run_site, args=(identity, read_table(path), folder, trust)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
