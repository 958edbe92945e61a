"""Containers started one by one with `docker run`, as a platform would, on a network with no way out."""

import json
import secrets

from rlbake import daemon
from support.programs import eventually, run


def docker(*arguments):
    done = run("docker", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def nodes_marked(mark):
    """The running containers of the one `rlbake run` that was given `--env MARK=mark`."""
    nodes = daemon.connect().containers.list(filters={"label": "rlbake.run"}, ignore_removed=True)
    return [node.id for node in nodes if f"MARK={mark}" in node.attrs["Config"]["Env"]]


def kill_rlboot_in(container, variable, user="root"):
    """With SIGKILL, the one that has that variable."""
    script = """for p in /proc/[0-9]*; do
        grep -qsxz /opt/rlbake/bin/rlboot $p/cmdline && grep -qsxz -- -I $p/cmdline && grep -qsxz "$0" $p/environ &&
            kill -9 ${p#/proc/} && exit
    done"""
    docker("exec", f"--user={user}", container, "sh", "-c", script, variable)


class Cluster:
    def __init__(self, image, size=3):
        self.image, self.size = image, size
        self.network = f"rlbake-test-{secrets.token_hex(4)}"
        self.hosts = [f"algo-{rank + 1}" for rank in range(size)]
        self._started = []

    def __enter__(self):
        docker("network", "create", "--internal", self.network)
        return self

    def __exit__(self, *_exception):
        for name in self._started:
            logs = run("docker", "logs", "--tail=40", name)
            print(f"--- {name}\n{logs.stdout[-3000:]}{logs.stderr[-5000:]}")  # pytest shows it if the test failed
        if self._started:
            docker("rm", "--force", "--volumes", *self._started)
        docker("network", "rm", self.network)

    def name(self, rank):
        return f"{self.network}-{rank}"

    def start(self, rank, *command, env=None, options=()):
        env = {"SM_HOSTS": json.dumps(self.hosts), "SM_CURRENT_HOST": self.hosts[rank], **(env or {})}
        flags = [f"--network-alias={self.hosts[rank]}", *(f"--env={key}={value}" for key, value in env.items())]
        self.start_other(rank, *flags, "--shm-size=1g", *options, self.image, *command)

    def start_other(self, label, *arguments):
        self._started.append(self.name(label))
        docker("run", "--detach", f"--name={self.name(label)}", f"--network={self.network}", *arguments)

    def start_all(self, *command, **how):
        for rank in reversed(range(self.size)):
            self.start(rank, *command, **how)

    def address(self, rank):
        return docker("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", self.name(rank))

    def log(self, rank):
        logs = run("docker", "logs", self.name(rank))
        return logs.stdout + logs.stderr

    def await_log(self, rank, text, seconds=120):
        eventually(lambda: text in self.log(rank), seconds)

    def exit_codes(self, *ranks):
        return [int(code) for code in docker("wait", *map(self.name, ranks or range(self.size))).split()]

    def file(self, rank, path):
        return run("sh", "-c", 'docker cp "$0" - | tar -xO', f"{self.name(rank)}:{path}").stdout

    def report(self, rank):
        return json.loads(self.file(rank, "/opt/ml/output/data/report.json"))
