"""Echo rounds over `GrpcGrid` with mutual TLS: `server SITES FOLDER` or `client TOKEN`.

The server first prints a token for each site. Then, for each line `SIZE ROUNDS` on its input,
it prints the median seconds of a round.
"""

import sys
from pathlib import Path
from statistics import median

from benchmarks.scripts.echo_app.echo import client, time_rounds
from benchmarks.scripts.processes import HOST
from hushfed.client.connection import serve
from hushfed.client.state.identity import Identity, enrol
from hushfed.protos.token import Token
from hushfed.server.service.coordinator import coordinator


def run_server(sites: int, state: Path) -> None:
    with coordinator(state, f"{HOST}:0", None) as hub:
        tokens = (hub.gateway.invite(f"site-{n}", hub.address, hours=1) for n in range(sites))
        print(*tokens, flush=True)
        for line in sys.stdin:
            size, rounds = map(int, line.split())
            print(median(time_rounds(hub.gateway.grid, sites, size, rounds)), flush=True)


def run_client(token: Token) -> None:
    serve(client, enrol(Identity.for_token(token), token))


if __name__ == "__main__":
    if sys.argv[1] == "server":
        run_server(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        run_client(Token.parse(sys.argv[2]))
