"""A site's copy of a run that it took part in. The coordinator may send anything."""

import re

import grpc

from hushfed.client.state.identity import Identity
from hushfed.protos.site_pb2 import ResultRequest
from hushfed.protos.site_pb2_grpc import SitesStub
from hushfed.task.errors import Refused
from hushfed.task.results.folder import MAX_FILE_BYTES

_FILE_NAME = re.compile(r"[a-z][a-z0-9_]{0,40}\.(csv|html|json|jsonl|safetensors|toml)")
_MOST_FILES, _MOST_SECONDS = 100, 3600


def run_files(identity: Identity, run: str) -> dict[str, bytes]:
    """The run folder's content, by file name. Nothing in it is checked yet."""
    files, size = dict[str, bytearray](), 0
    with identity.channel() as channel:
        try:
            for part in SitesStub(channel).Result(ResultRequest(run=run), timeout=_MOST_SECONDS):
                files.setdefault(part.name, bytearray()).extend(part.content)
                size += len(part.content)
                too_much = size > MAX_FILE_BYTES or len(files) > _MOST_FILES
                if too_much or not _FILE_NAME.fullmatch(part.name):
                    raise Refused("the coordinator sent something that is not a run folder")
        except grpc.RpcError as error:
            raise identity.explained(error) from None
    return {name: bytes(content) for name, content in files.items()}
