"""Read a running job's output without slowing the job: a burst is spooled to disk, and read later."""

import asyncio
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO, NamedTuple

LARGEST = 256 * 1024 * 1024  # bytes on disk; beyond this, the job has to wait for the reader
_BURST_BYTES = 32 * 1024  # half a pipe. A smaller block shows that rlboot is keeping up.
_QUIET_SECONDS = 0.05


class _Stored(NamedTuple):
    start: int  # the file is a ring buffer, so the position in it is start % LARGEST
    size: int


class Backlog:
    def __init__(self, read: Callable[[bytes], None]) -> None:
        self._read = read
        self._stored: deque[_Stored] = deque()
        self._has_work = asyncio.Event()
        self._last_burst = 0.0

    def add(self, block: bytes) -> None:
        if is_burst := len(block) >= _BURST_BYTES:
            self._last_burst = time.monotonic()
        if is_burst or self._stored:
            with suppress(OSError):  # the disk may be full
                self._store(block)
                return
        while self._stored:
            self._read_oldest()
        self._read(block)

    async def work_off(self) -> None:
        """Read the spooled blocks between bursts. Runs until it is cancelled."""
        while await self._has_work.wait():
            in_burst = time.monotonic() - self._last_burst < _QUIET_SECONDS
            await asyncio.sleep(_QUIET_SECONDS if in_burst else 0)
            if self._stored and not in_burst:
                self._read_oldest()

    async def catch_up(self) -> None:
        for _ in range(len(self._stored)):  # a stray child may print for ever
            if self._stored:
                self._read_oldest()
            await asyncio.sleep(0)  # lets heartbeats be sent meanwhile

    @cached_property
    def _file(self) -> BinaryIO:
        return tempfile.TemporaryFile(buffering=0)

    def _store(self, block: bytes) -> None:
        start = self._stored[-1].start + self._stored[-1].size if self._stored else 0
        if start % LARGEST + len(block) > LARGEST:
            start += -start % LARGEST
        while self._stored and start + len(block) - self._stored[0].start > LARGEST:
            self._read_oldest()
        if os.pwrite(self._file.fileno(), block, start % LARGEST) < len(block):
            raise OSError("the disk is full")
        self._stored.append(_Stored(start, len(block)))
        self._has_work.set()

    def _read_oldest(self) -> None:
        oldest = self._stored.popleft()
        self._read(os.pread(self._file.fileno(), oldest.size, oldest.start % LARGEST))
        if not self._stored:
            self._has_work.clear()
            self._file.truncate(0)
