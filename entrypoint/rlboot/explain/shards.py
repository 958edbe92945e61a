"""Tell from the rest of the log why a shard is missing: an incomplete checkpoint, or a changed number of GPUs."""

import re

PHRASES = (b"saved model to", b"loaded model from")
_EVENT = re.compile(rb"(saved model to|loaded model from) \S{0,500}?model_world_size_([0-9]{1,6})_rank_")
_MISSING = re.compile(r"(model)?_world_size_([0-9]{1,6})_rank_")


class ShardHistory:
    def __init__(self) -> None:
        self._loaded: set[int] = set()
        self._last_saved: int | None = None

    def read(self, lowered: bytes) -> None:
        for event, size in _EVENT.findall(lowered):
            if event.startswith(b"loaded"):
                self._loaded.add(int(size))
            else:
                self._last_saved = int(size)

    def size_is_unchanged(self, evidence: str) -> bool:
        """Whether the checkpoint that lacks the shard in `evidence` was saved on the same number of GPUs."""
        if not (missing := _MISSING.search(evidence)):
            return False
        # A rank loads its model before its other shards.
        return not missing[1] or int(missing[2]) in (*self._loaded, self._last_saved)
