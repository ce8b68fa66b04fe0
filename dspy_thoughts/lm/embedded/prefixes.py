"""A tree of the tokens whose keys and values are cached, so that any shared prefix is computed once."""

from collections import OrderedDict
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Node:
    """One token after one prefix. Its keys and values lie at `slot` in the cache."""

    token: int
    slot: int
    parent: "Node | None"
    children: dict[int, "Node"] = field(default_factory=dict)
    users: int = 0


class PrefixTree:
    """Allocates a fixed number of cache slots, and evicts the least recently used prefixes."""

    def __init__(self, capacity: int) -> None:
        self.root = Node(token=-1, slot=-1, parent=None)
        self._capacity = capacity
        self._used = 0
        self._idle: OrderedDict[Node, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self._capacity - self._used + len(self._idle)

    def held(self, tokens: list[int]) -> int:
        """Return how many leading tokens are held already, and so would take no further slot."""
        node = self.root
        for count, token in enumerate(tokens):
            if token not in node.children or not (node := node.children[token]).users:
                return count
        return len(tokens)

    def acquire(self, parent: Node, token: int) -> Node:
        """Hold the node for `token` after `parent`, giving it a slot if it is new."""
        if token not in parent.children:
            parent.children[token] = Node(token, self._take_slot(), parent)
        node = parent.children[token]
        node.users += 1
        self._idle.pop(node, None)
        return node

    def release(self, path: list[Node]) -> None:
        # Leaves first, so that a node is never evicted before its children.
        for node in reversed(path):
            node.users -= 1
            if not node.users:
                self._idle[node] = None

    def _take_slot(self) -> int:
        if self._used < self._capacity:
            self._used += 1
            return self._used - 1
        node, _ = self._idle.popitem(last=False)
        assert node.parent is not None
        del node.parent.children[node.token]
        return node.slot
