"""Explain a running job's output without making the job wait: a flood goes to disk, and is read once it has passed."""

import asyncio
import os
import tempfile
import time
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO, NamedTuple

from rlboot.explain.explainer import Explainer, Explanation

LARGEST = 256 * 1024 * 1024  # beyond this, the job does wait
_FLOOD = 32 * 1024  # half a pipe. A smaller block shows that rlboot is keeping up.
_SECONDS_OF_CALM = 0.05


class _Stored(NamedTuple):
    start: int  # counted on through every lap of the file, which is a ring
    size: int
    has_a_step: bool


class Backlog:
    def __init__(self) -> None:
        self._explainer = Explainer()
        self._stored: deque[_Stored] = deque()
        self._has_work = asyncio.Event()
        self._last_flood = 0.0

    def add(self, block: bytes, *, has_a_step: bool) -> None:
        if is_a_flood := len(block) >= _FLOOD:
            self._last_flood = time.monotonic()
        if is_a_flood or self._stored:
            with suppress(OSError):  # as on a full disk
                self._store(block, has_a_step)
                return
        while self._stored:
            self._read_the_oldest()
        self._read(block, has_a_step)

    async def work_off(self) -> None:
        """For as long as the job runs."""
        while await self._has_work.wait():
            is_flooded = time.monotonic() - self._last_flood < _SECONDS_OF_CALM
            await asyncio.sleep(_SECONDS_OF_CALM if is_flooded else 0)
            if self._stored and not is_flooded:
                self._read_the_oldest()

    async def explanation(self) -> Explanation | None:
        for _ in range(len(self._stored)):  # a stray child may print for ever
            if self._stored:
                self._read_the_oldest()
            await asyncio.sleep(0)  # heartbeats go on meanwhile
        return self._explainer.explanation()

    @cached_property
    def _file(self) -> BinaryIO:
        return tempfile.TemporaryFile(buffering=0)

    def _store(self, block: bytes, has_a_step: bool) -> None:
        start = self._stored[-1].start + self._stored[-1].size if self._stored else 0
        if start % LARGEST + len(block) > LARGEST:
            start += -start % LARGEST
        while self._stored and start + len(block) - self._stored[0].start > LARGEST:
            self._read_the_oldest()
        if os.pwrite(self._file.fileno(), block, start % LARGEST) < len(block):
            raise OSError("the disk is full")
        self._stored.append(_Stored(start, len(block), has_a_step))
        self._has_work.set()

    def _read_the_oldest(self) -> None:
        oldest = self._stored.popleft()
        self._read(os.pread(self._file.fileno(), oldest.size, oldest.start % LARGEST), oldest.has_a_step)
        if not self._stored:
            self._has_work.clear()
            self._file.truncate(0)

    def _read(self, block: bytes, has_a_step: bool) -> None:
        if has_a_step:
            self._explainer.next_step()
        self._explainer.read(block)
