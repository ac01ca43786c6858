"""Run the `private.py` in the working folder on two nodes, in place of Flower's runtime."""

import sys
import time
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

import hushfed.client


class Grid:
    def __init__(self, client):
        self.client, self.replies, self.nodes = client, {}, {}
        for number, node in enumerate((101, 102)):
            state = Path.cwd() / str(number)
            config = {"state": str(state), "data": f"{state}.csv", "max-epsilon": 3}
            self.nodes[node] = Context(1, node, config, RecordDict(), {})

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        ids = []
        for message in messages:
            ids.append(message.object_id)
            message.metadata.__dict__["_message_id"] = ids[-1]
            self.replies[ids[-1]] = self.client(message, self.nodes[message.metadata.dst_node_id])
        return ids

    def pull_messages(self, ids):
        return [self.replies.pop(key) for key in ids if key in self.replies]

    def send_and_receive(self, messages, *, timeout=None):
        return self.pull_messages(self.push_messages(messages))


def main():
    # For speed: replies need no waiting for, and a site is not opened again for each message.
    # tests/client/test_node.py covers that.
    sleep, anew, sites = time.sleep, hushfed.client.open_site, {}

    def kept_open(state, *arguments, **keywords):
        if state not in sites:
            sites[state] = anew(state, *arguments, **keywords)
        return sites[state]

    time.sleep = lambda seconds: sleep(min(seconds, 0.001))
    hushfed.client.open_site = kept_open
    sys.path.insert(0, str(Path.cwd()))
    import private

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1  # as the runtime does
    private.server(Grid(private.client), Context(1, 0, {}, RecordDict(), {}))


if __name__ == "__main__":
    main()
