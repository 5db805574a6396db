"""A replay in which each rank of a job runs its own nodes, so that none holds more of the model than it trains."""

from collections import defaultdict
from typing import Any, Protocol

from .backend import Backend, CannotRun
from .replay import Place, Replay, failure
from .trace import Json


class Peers(Protocol):
    rank: int
    count: int

    def send(self, item: Any, rank: int) -> None:
        """Of tensors and plain data. It may wait until that rank receives."""

    def receive(self, rank: int) -> Any: ...


class _SharedReplay(Replay):
    """All ranks go through all nodes in one order, and hand a value over where it is used, so none waits for ever."""

    def __init__(self, backend: Backend, request: Json, peers: Peers) -> None:
        super().__init__(backend, request)
        self._peers = peers
        self._holders: dict[Place, set[int]] = defaultdict(set)
        self.failed: Json | None = None

    def _owner(self, index: int) -> int:
        return int(self.nodes[index].get("rank", 0)) % self._peers.count

    def _hand_over(self, source: Place, target: int) -> None:
        giver, peers = self._owner(source[0]), self._peers
        if giver == target or target in self._holders[source]:
            return
        self._holders[source].add(target)
        if peers.rank == giver:
            is_there = source in self.values and self.failed is None
            peers.send((self.at_hand(self.values[source]), self.twins.get(source)) if is_there else None, target)
        elif peers.rank == target and (given := peers.receive(giver)) is not None:
            self.values[source] = given[0]
            if given[1] is not None:
                self.twins[source] = given[1]

    def run_node(self, index: int) -> None:
        owner = self._owner(index)
        for source, output in self.nodes[index]["inputs"]:
            self._hand_over((source, output), owner)
        try:
            if owner == self._peers.rank and self.failed is None:
                super().run_node(index)
        except CannotRun as error:
            self.failed = failure(index, error)
        self.release_inputs(index)


def replay_together(backend: Backend, request: Json, peers: Peers) -> Json:
    """The first rank's reply is the whole."""
    run = _SharedReplay(backend, request, peers)
    with backend.replaying():
        for index in range(len(request["nodes"])):
            run.run_node(index)
        if peers.rank > 0:
            peers.send(run.failed or run.reply, 0)
            return {}
        replies = [run.failed or run.reply, *map(peers.receive, range(1, peers.count))]
    if failures := [each for each in replies if "failed" in each]:
        return min(failures, key=lambda each: each["failed"]["node"])
    whole = {name: [part for each in replies for part in each[name]] for name in ("inner", "rounded")}
    for name in run.reply.keys() - whole.keys():
        answers = zip(*(each[name] for each in replies), strict=True)
        whole[name] = [next((answer for answer in each if answer is not None), None) for each in answers]
    return whole
