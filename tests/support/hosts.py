"""The containers of one job, for the stand-ins of services that run jobs."""

import os
import secrets
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from support.programs import run

LAG_SECONDS = 2
_POLL_SECONDS = 0.1


def _docker(*arguments):
    done = run("docker", *arguments)
    assert done.returncode == 0, done.stderr


class Host:
    def __init__(self, container):
        self.container = container
        self.lines = []  # of stdout and stderr together, each with the time at which it came
        self.exit_code = self.ended = None
        threading.Thread(target=self._attend, daemon=True).start()

    def _attend(self):
        command = ["docker", "start", "--attach", self.container]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            for line in process.stdout:
                self.lines.append((time.time(), line))
        self.exit_code, self.ended = process.returncode, time.time()

    def signal(self, name):
        """Docker refuses to signal a container that has not started yet."""
        while not self.ended and run("docker", "kill", f"--signal={name}", self.container).returncode:
            time.sleep(_POLL_SECONDS)


class Hosts(list):
    """On a network with no way out."""

    def __init__(self, image):
        self.image, self.network = image, f"rlbake-test-{secrets.token_hex(4)}"
        self._cleanup = ExitStack()

    def __enter__(self):
        _docker("network", "create", "--internal", self.network)
        self._cleanup.callback(_docker, "network", "rm", self.network)
        return self

    def __exit__(self, *_exception):
        self._cleanup.close()

    def start(self, name, entrypoint, arguments, env, folders, options=()):
        container = f"{self.network}-{name}"
        flags = [f"--name={container}", f"--network={self.network}", f"--hostname={name}", f"--network-alias={name}"]
        flags += [f"--user={os.getuid()}:{os.getgid()}", "--shm-size=1g"]  # so that the test may delete its files
        flags += [f"--entrypoint={program}" for program in entrypoint[:1]]
        flags += [f"--env={key}={value}" for key, value in env.items()]
        for inside, outside in folders.items():
            outside.mkdir(parents=True, exist_ok=True)
            flags.append(f"--volume={outside.absolute()}:{inside}")
        _docker("create", "--pull=never", *flags, *options, self.image, *entrypoint[1:], *arguments)
        self._cleanup.callback(_docker, "rm", "--force", "--volumes", container)
        self.append(Host(container))

    def have_ended(self):
        return all(host.ended for host in self)

    def first_failed(self):
        return min((host for host in self if host.ended and host.exit_code), key=lambda host: host.ended, default=None)

    def failure_is_noticed(self):
        return (failed := self.first_failed()) and time.time() > failed.ended + LAG_SECONDS

    def signal(self, name):
        for host in self:
            host.signal(name)


class Background:
    """Runs each job in a thread, and ends them all when the service closes."""

    class ClosedError(Exception):
        pass

    def __init__(self, pool):
        self.pool, self.tasks, self.closed = pool, [], threading.Event()

    def start(self, task):
        self.tasks.append(self.pool.submit(task))

    def until(self, condition, meanwhile=lambda: None):
        while not condition():
            meanwhile()
            if self.closed.wait(_POLL_SECONDS):
                raise self.ClosedError


@contextmanager
def background():
    with ThreadPoolExecutor(max_workers=32) as pool:
        jobs = Background(pool)
        try:
            yield jobs
        finally:
            jobs.closed.set()
    for task in jobs.tasks:
        if not isinstance(task.exception(), Background.ClosedError):
            task.result()
