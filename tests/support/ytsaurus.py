"""YTsaurus's HTTP proxy on loopback, for the real yt.wrapper and the real tractorun. Jobs run in containers."""

import http.server
import json
import os
import secrets
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from yt import yson

from support.hosts import Hosts, background
from support.packages import serving
from support.programs import write_program

_TOKEN = "fake-yt-token"
_SANDBOX = "/slot/sandbox"
_READS = ["get", "exists", "get_operation", "list_jobs", "get_job_stderr"]
_WRITES = ["create", "start_operation", "abort_operation"]
_TRACTORUN = f"""#!{sys.executable}
import sys
from tractorun.cli.tractorun_runner import main, make_configuration
from yt.wrapper.table_helpers import FileManager

if not make_configuration(sys.argv[1:])[2].no_wait:
    sys.exit("The stand-in needs --no-wait: without it, the operation ends with this process.")
# The server has no Cypress to upload to, so it reads the files where they are.
FileManager.upload_files = lambda self: [str(file["filename"].path) for file in self.files]
main()
"""
# In a job, the real library finds the head through Cypress.
_LIBRARY = {
    "backend/generic.py": "class GenericBackend: pass",
    "run.py": "import os\ndef prepare_and_get_toolbox(backend): os.environ['MASTER_ADDR'] = 'node-0'",
}


def _error(message, code=1, inner=(), **attributes):
    return {"code": code, "message": message, "attributes": attributes, "inner_errors": list(inner)}


def _guid():
    return "-".join(f"{secrets.randbits(32):x}" for _ in range(4))


def _date(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class RefusedError(Exception):
    """Its arguments are the message and YTsaurus's error code."""


class Operation:
    def __init__(self, spec, image, folder, service):
        self.id, self.spec, self.folder, self.service = _guid(), spec, folder, service
        self.task, self.hosts, self.started = spec["tasks"]["task"], Hosts(image), time.time()
        (file,) = [path for path in self.task["file_paths"] if path.endswith("__bootstrap_config")]
        self.bootstrap = json.loads(Path(file).read_text())
        self.job_ids = [_guid() for _ in range(self.task["job_count"])]
        self.state, self.abort_error, self.killed = {"state": "pending"}, None, []

    def describe(self):
        alerts = {}
        if self.state["state"] == "pending" and self.service.pool_is_full:
            pool = self.spec.get("pool", "root")
            alerts["operation_pending"] = _error("Max running operation count violated", pool=pool, limit=1)
        states = [job["state"] for job in self.jobs()]
        counts = {state: states.count(state) for state in ("running", "completed", "failed", "aborted")}
        counts |= {"total": len(self.job_ids), "pending": len(self.job_ids) - len(states)}
        about = {"id": self.id, "type": "vanilla", "start_time": _date(self.started), "alerts": alerts}
        about |= {"spec": {key: value for key, value in self.spec.items() if key != "secure_vault"}}
        return about | {"brief_spec": {"title": self.spec["title"]}, "brief_progress": {"jobs": counts}} | self.state

    def jobs(self):
        """By id, and so not in the order of the nodes."""
        return sorted(map(self._job, range(len(self.hosts))), key=lambda job: job["id"])

    def stderr(self, index):
        return b"".join(line.rstrip() + b"\n" for _, line in list(self.hosts[index].lines))

    def _job(self, index):
        host = self.hosts[index]
        job = {"id": self.job_ids[index], "type": "vanilla", "task_name": "task", "job_cookie": index}
        job |= {"address": f"node-{index}:9012", "start_time": _date(self.started), "state": "running"}
        if host.ended:
            state = "aborted" if host in self.killed else "failed" if host.exit_code else "completed"
            job |= {"state": state, "finish_time": _date(host.ended)}
        if job["state"] == "failed":  # tractorun's wrapper turns every failure into exit code 1
            job["error"] = _error("User job failed", 1205, [_error("Process exited with code 1", 10000, exit_code=1)])
        return job | ({"stderr_size": size} if (size := len(self.stderr(index))) else {})

    def run(self):
        try:
            self.service.background.until(lambda: self.abort_error or not self.service.pool_is_full)
            with self.hosts:
                if not self.abort_error:
                    self.state = {"state": "running"}
                    for index in range(len(self.job_ids)):
                        self._start(index)
                self._end(*self._attend())
        except Exception as error:
            self._end("failed", _error(repr(error)))
            raise

    def _end(self, state, error):
        self.state = {"state": state, "result": {"error": error}, "finish_time": _date(time.time())}

    def _attend(self):
        hosts, limit = self.hosts, time.time() + self.spec.get("time_limit", float("inf")) / 1000
        self.service.background.until(
            lambda: hosts.have_ended() or hosts.failure_is_noticed() or self.abort_error or time.time() > limit
        )
        failed, self.killed = hosts.first_failed(), [host for host in hosts if not host.ended]
        hosts.signal("KILL")
        self.service.background.until(hosts.have_ended)
        if self.abort_error:
            return "aborted", self.abort_error
        if failed:
            job = self._job(hosts.index(failed))
            message = 'Job failed; failing operation since "fail_on_job_restart" spec option is set'
            return "failed", _error(message, 210, [job["error"]], job_id=job["id"])
        if self.killed:
            return "failed", _error("Operation is running for too long, aborted", time_limit=self.spec["time_limit"])
        return "completed", _error("", 0)

    def _start(self, index):
        """As tractorun's wrapper would, which the image need not have."""
        command, sandbox = shlex.split(self.task["command"])[3:], self.folder / self.id / str(index)
        config = {"command": command, "mesh": self.bootstrap["mesh"], "port": 24000, "operation_id": self.id}
        config |= {"job_id": self.job_ids[index], "node_index": index, "self_index": index, "proc_index": 0}
        sandbox.mkdir(parents=True)
        (sandbox / "config_0.json").write_text(json.dumps(json.dumps(config)))
        for name, text in _LIBRARY.items():
            write_program(sandbox / "library/tractorun" / name, text)
        vault = self.spec.get("secure_vault", {})
        env = {"TRACTO_CONFIG": f"{_SANDBOX}/config_0.json", "HOME": _SANDBOX, "YT_PORT_0": config["port"]}
        env |= {"YT_PROXY": self.service.env["YT_PROXY"], "YT_TOKEN": _TOKEN, "YT_OPERATION_ID": self.id}
        env |= {"YT_JOB_ID": config["job_id"], "YT_JOB_COOKIE": index, "YT_JOB_INDEX": index}
        env |= {**self.task["environment"], "PYTHONPATH": f"{_SANDBOX}/library"}
        env |= {"YT_SECURE_VAULT": yson.dumps(vault, "text").decode()} if vault else {}
        env |= {f"YT_SECURE_VAULT_{name}": value for name, value in vault.items() if isinstance(value, str)}
        env |= {variable["name"]: variable["value"] for variable in self.bootstrap["env"]}
        # With --init, since the command is not PID 1 there.
        self.hosts.start(f"node-{index}", command, [], env, {_SANDBOX: sandbox}, ["--init", f"--workdir={_SANDBOX}"])


class YTsaurus:
    image = f"registry.invalid/rlbake@sha256:{'5' * 64}"

    def __init__(self, image, folder, background):
        self.operations, self.env, self.background = {}, {}, background
        self.pool_is_full = False  # while it is, new operations stay pending
        self._image, self._folder = image, folder

    def get(self, request):
        raise RefusedError(f"Error resolving path {request['path']}", 500)

    def exists(self, _request):
        return {"value": False}

    def create(self, _request):
        return {"node_id": _guid()}

    def start_operation(self, request):
        operation = Operation(request["spec"], self._image, self._folder, self)
        self.operations[operation.id] = operation
        self.background.start(operation.run)
        return {"operation_id": operation.id}

    def get_operation(self, request):
        about = self._operation(request).describe()
        return {key: about[key] for key in request.get("attributes", about) if key in about}

    def list_jobs(self, request):
        jobs = self._operation(request).jobs()
        jobs = [job for job in jobs if request.get("job_state", job["state"]) == job["state"]]
        return {"jobs": jobs[request.get("offset", 0) :][: request.get("limit", 1000)], "errors": []}

    def get_job_stderr(self, request):
        operation = self._operation(request)
        for job in operation.jobs():
            if job["id"] == request["job_id"] and (job["state"] == "running" or "stderr_size" in job):
                return operation.stderr(job["job_cookie"])
        raise RefusedError("Job stderr is not found", 203)

    def abort_operation(self, request):
        operation = self._operation(request)
        message = {"abort_message": request["abort_message"]} if "abort_message" in request else {}
        operation.abort_error = _error("Operation aborted by user request", **message)
        self.background.until(lambda: "result" in operation.state)
        return {}

    def _operation(self, request):
        if request["operation_id"] not in self.operations:
            raise RefusedError(f"No such operation {request['operation_id']}", 1915)
        return self.operations[request["operation_id"]]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        name = self.path.partition("?")[0].rpartition("/")[2]
        if name == "v4":
            return self.answer(200, json.dumps([*map(_command, _READS + _WRITES)]).encode())
        if name in ("hosts", "discover_proxies"):  # with none, the client sends heavy requests here too
            return self.answer(200, b"[]")
        if self.headers["Authorization"] != f"OAuth {_TOKEN}":
            return self.refuse(401, "Authentication failed", 900)
        request = yson.loads(body or self.headers["X-YT-Parameters"].encode("latin-1"))
        try:
            answer = getattr(self.server.service, name)(request)
        except RefusedError as error:
            return self.refuse(400, *error.args)
        if not isinstance(answer, bytes):
            answer = json.dumps(answer).encode() if str(request.get("output_format")) == "json" else yson.dumps(answer)
        return self.answer(200, answer)

    do_POST = do_GET  # noqa: N815

    def refuse(self, status, message, code):
        self.answer(status, json.dumps(_error(message, code)).encode())

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments):
        pass


def _command(name):
    is_heavy = name == "get_job_stderr"
    types = {"input_type": "null", "output_type": "binary" if is_heavy else "structured"}
    return {"name": name, **types, "is_volatile": name in _WRITES, "is_heavy": is_heavy}


@contextmanager
def service(image, folder):
    """Every job runs `image`, whatever its spec names."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        ytsaurus = YTsaurus(image, own, stack.enter_context(background()))
        server = stack.enter_context(serving(Handler))
        server.service, programs = ytsaurus, write_program(own / "bin/tractorun", _TRACTORUN).parent
        ytsaurus.env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "YT_TOKEN": _TOKEN}
        ytsaurus.env |= {"YT_PROXY": f"http://127.0.0.1:{server.server_port}"}
        yield ytsaurus
