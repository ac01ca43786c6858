"""Texts by name, in a hash tree: one hash vouches for each of them, and for the absence of others.

A lookup reads and checks about log₂ n of n notes. Each lies at the shortest prefix of its name's
hash, in bits, that was free when it was first written, so the first one is the root.
"""

import hashlib
import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass

TABLE = "CREATE TABLE notes (path TEXT PRIMARY KEY, node TEXT NOT NULL)"


@dataclass
class _Node:
    name: str
    text: str
    children: dict[str, str]  # the hash of each, by its path's last bit


class LedgerNotes:
    """The notes whose root has the hash `root`, or none if that is empty.

    Its methods raise `sqlite3.DatabaseError` at any node that is not the one vouched for.
    """

    def __init__(self, database: sqlite3.Connection, root: str) -> None:
        self._database, self._root = database, root

    def get(self, name: str) -> str | None:
        nodes: dict[str, _Node] = {}
        node = nodes.get(self._find(name, nodes))
        return node.text if node else None

    def all(self) -> dict[str, str]:
        found, pending = {}, [("", self._root)] if self._root else []
        while pending:
            path, digest = pending.pop()
            node = self._load(path, digest)
            found[node.name] = node.text
            pending += [(path + bit, child) for bit, child in node.children.items()]
        return found

    def write(self, texts: Mapping[str, str]) -> str:
        """Add or replace notes, within the caller's transaction. Gives the new root's hash."""
        nodes: dict[str, _Node] = {}
        for name, text in texts.items():
            nodes.setdefault(self._find(name, nodes), _Node(name, text, {})).text = text
        digest = self._root
        for path in sorted(nodes, key=len, reverse=True):
            node = nodes[path]
            stored = json.dumps([node.name, node.text, node.children])
            self._database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", [path, stored])
            digest = _hash(stored)
            if path:
                nodes[path[:-1]].children[path[-1]] = digest
        return digest

    def _find(self, name: str, nodes: dict[str, _Node]) -> str:
        """The path at which the name is, or would go. The nodes on the way are added to `nodes`."""
        path, digest = "", self._root
        for bit in f"{int(_hash(name), 16):0256b}":
            if digest and path not in nodes:
                nodes[path] = self._load(path, digest)
            if path not in nodes or nodes[path].name == name:
                break
            path, digest = path + bit, nodes[path].children.get(bit, "")
        return path

    def _load(self, path: str, digest: str) -> _Node:
        row = self._database.execute("SELECT node FROM notes WHERE path = ?", [path]).fetchone()
        if not (row and isinstance(row[0], str) and _hash(row[0]) == digest):
            raise sqlite3.DatabaseError("its totals are damaged")
        return _Node(*json.loads(row[0]))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
