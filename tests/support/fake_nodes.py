"""The launcher's `Nodes`, over temporary folders in place of Ray."""

import os
import pickle
import threading
from pathlib import Path
from unittest import mock

from rlboot.specs import events
from rltrain.verl.nodes import Node, Nodes


class FakeNodes(Nodes):
    """Two nodes with one GPU each. Each has its own events, and its own files under `disk` unless they share it."""

    def __init__(self, root):
        self.all = self.with_gpus = [Node("head", "10.0.0.1", 1, 13), Node("worker", "10.0.0.2", 1, 13)]
        self.here, self.worker = self.all
        self.root, self.disk, self.is_shared = root, root / "head", False
        self._lock = threading.RLock()
        for node in self.all:
            (root / node.id).mkdir()

    def path(self, node, path):
        """Where the node's copy of a path really is."""
        is_own = isinstance(path, Path) and path.is_relative_to(self.disk) and not self.is_shared
        return self.root / node.id / path.relative_to(self.disk) if is_own else path

    def events(self, node):
        return self.root / f"{node.id}.jsonl"

    def histories(self):
        return [events.History(self.events(node)).refresh() for node in self.all]

    def each(self, function, *arguments):
        return {node: self.on(node, function, *arguments) for node in self.all}

    def on(self, node, function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))  # as Ray does
        with self._lock, mock.patch.dict(os.environ, {events.VARIABLE: str(self.events(node))}):
            return function(*(self.path(node, argument) for argument in arguments))

    def spread(self, function, work):
        return [self.on(node, function, *arguments) for node, arguments in work.items()]

    _start = on
