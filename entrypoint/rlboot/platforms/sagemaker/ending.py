"""SageMaker uploads checkpoints only while the job runs, so a node stays until its last ones have arrived."""

import asyncio
import time
from contextlib import suppress

from rlboot.system import uploads
from rlboot.util.console import say
from rlboot.util.wording import count

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_FOR_AN_IDLE_UPLOADER = 30


async def await_uploads(since: float, timeout: float, must_leave: "asyncio.Future[None]") -> None:
    with suppress(OSError):
        if not (timeout and (folder := uploads.synced_folder()) and (left := uploads.pending(folder, since))):
            return
        say(f"waiting up to {timeout:g} s for SageMaker to upload {count(len(left), 'file')} in {folder}")
        started = last_active = time.monotonic()
        while left and not must_leave.done():
            now = time.monotonic()
            if now - started > timeout or now - last_active > _SECONDS_FOR_AN_IDLE_UPLOADER:
                break
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            before, left = left, uploads.pending(folder, since)
            if len(left) < len(before) or any(map(uploads.is_under_way, left)):
                last_active = time.monotonic()
        if left:
            say(
                f"warning: SageMaker has not confirmed the upload of {count(len(left), 'file')}, such as {left[0]}."
                " The last checkpoint in S3 may be incomplete. If uploads are slow, raise RLBOOT_UPLOAD_TIMEOUT."
            )
