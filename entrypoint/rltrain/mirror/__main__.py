"""A node's uploader. rlboot starts one for each attempt, and it does what the last `Upload` event asks."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from rlboot.specs import events
from rlboot.specs.events import History, Part, Uploaded, emit
from rlboot.specs.settings import Settings
from rlboot.system.signals import STOPS
from rlboot.util.console import say_now
from rlboot.util.wording import gist
from rltrain.mirror import handover
from rltrain.mirror.store import ERRORS, FILES_AT_ONCE, Stamp, Store, StoredStep

_POLL_SECONDS = 0.1
_LONGEST_PAUSE = 60
_LAST_OF_A_MODEL = "config.json"
_WEIGHTS = (".safetensors", ".safetensors.index.json")


class SupersededError(Exception):
    pass


class Transfer(threading.Thread):
    def __init__(self, uri: str, history: History) -> None:
        super().__init__(daemon=True)
        self._uri, self._heartbeat = uri, history.path.with_name(events.HEARTBEAT)
        self.number, self._upload = len(history.uploads), history.uploads[-1]
        self.superseded = threading.Event()
        self._paths = {name: Path(self._upload.folder, name) for name in self._upload.files}
        self._sent: dict[str, Stamp] = {}
        self._last_beat = 0.0

    def run(self) -> None:
        with ExitStack() as held:
            for name, path in self._paths.items() if self._upload.part else ():
                with suppress(OSError):  # an open file outlasts pruning
                    self._paths[name] = Path(f"/proc/self/fd/{held.enter_context(path.open('rb')).fileno()}")
            self._progress(0)
            pause = 1
            while error := self._try():
                target = f"{self._uri}/{self._upload.prefix}"
                say_now(f"warning: could not upload to {target}: {error}. Trying again in {pause} s.")
                if self.superseded.wait(pause):
                    return
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _try(self) -> str:
        error = ""
        try:
            store = Store(self._uri)
            self._send_a_step(store, part) if (part := self._upload.part) else self._send_results(store)
        except Exception as failure:  # boto3, its transfer manager and the disk each have their own
            error = gist(failure)
        if self.superseded.is_set():
            return ""
        emit(Uploaded(self.number, error))
        return error

    def _send_a_step(self, store: Store, part: Part) -> None:
        parent = (prefix := self._upload.prefix).rpartition("/")[0]
        if there := next((step for step in store.steps(parent) if step.prefix == prefix), None):
            if there.manifests and part.save.startswith(handover.RESUMED):
                return
            store.delete(prefix, [name for save, names in there.saves.items() if save != part.save for name in names])
        self._send(store, list(self._paths))
        store.seal(prefix, part, self._sent)
        steps = store.steps(parent)
        if (own := next(step for step in steps if step.prefix == prefix)).manifests:  # this node was the last
            say_now(f"{own.name} is complete in {self._uri}/{parent}")
            _prune(store, [step for step in steps if step.number <= own.number], part.keep)

    def _send_results(self, store: Store) -> None:
        """As on disk, a prefix that has a config.json holds one complete model."""
        prefix, last = self._upload.prefix, [name for name in self._paths if name == _LAST_OF_A_MODEL]
        if last and not self._sent:
            store.delete(prefix, [*last, *(name for name in store.sizes(prefix) if name.endswith(_WEIGHTS))])
        self._send(store, [name for name in self._paths if name not in last])
        self._send(store, last)

    def _send(self, store: Store, names: list[str]) -> None:
        def send(name: str) -> None:
            stamp = Stamp.of(self._paths[name], self._progress)
            store.put(self._paths[name], f"{self._upload.prefix}/{name}", self._progress)
            self._sent[name] = stamp

        with ThreadPoolExecutor(FILES_AT_ONCE) as threads:
            list(threads.map(send, [name for name in names if name not in self._sent]))

    def _progress(self, _size: int) -> None:
        if self.superseded.is_set():
            raise SupersededError
        if time.monotonic() - self._last_beat > 1:
            self._last_beat = time.monotonic()
            self._heartbeat.touch()


def _prune(store: Store, steps: list[StoredStep], keep: int) -> None:
    """The first is complete. Those before it that are not will never be."""
    kept = [step for step in steps if step.manifests][: keep or None]
    try:
        for step in (step for step in steps if step not in kept):
            store.delete(step.prefix, step.sizes)
    except ERRORS as error:
        say_now(f"warning: could not prune old checkpoints in {store.uri}: {gist(error)}")


def main(uri: str) -> None:
    for number in STOPS:  # a platform may signal every process, and the last save is still to come
        signal.signal(number, signal.SIG_IGN)
    history, transfer = History(Path(os.environ[events.VARIABLE])), None
    while history.path.parent.exists():
        if len(history.refresh().uploads) > (transfer.number if transfer else 0):
            if transfer:
                transfer.superseded.set()
            (transfer := Transfer(uri, history)).start()
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main(Settings.read(os.environ).checkpoint_uri or "")
