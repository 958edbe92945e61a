"""One suite for every scheduler. Only SageMaker and YTsaurus are stand-ins."""

import json
import os
import secrets
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support import guides, kubernetes, sagemaker, slurm, ytsaurus
from support.programs import RLBAKE, ROOT, eventually, rlbake

pytestmark = pytest.mark.docker

# It trains until it is told to go on, and leaves a model.
JOB = """
import os, pathlib, ray, signal, sys, time
def save(*_):
    time.sleep(2)
    ray.get(ray.put(1))  # Ray is still there
    for folder in ("checkpoints", "output/data"):
        pathlib.Path(f"/opt/ml/{folder}/saved").write_text("saved")
    print("SAVED", flush=True)
    sys.exit(0)
ray.init()
signal.signal(signal.SIGTERM, save)
print("STEP 1 on", len(ray.nodes()), "nodes", flush=True)
time.sleep(int(sys.argv[1]))
pathlib.Path("/opt/ml/model/weights").write_bytes(bytes(range(256)) * 5000)
print("STEP 2", flush=True)
"""


@contextmanager
def local(image, folder):
    yield SimpleNamespace(env={}, flags=lambda name: ["run", image, "--detach", "--offline", f"--out={folder / name}"])


@contextmanager
def on_kubernetes(image, folder):
    with kubernetes.cluster(image, folder) as it:
        flags = ["submit", "kubernetes", it.image, "--gpus=0", f"--results={it.claim}"]
        yield SimpleNamespace(env=it.env, flags=lambda name: [*flags, f"--name={name}"], service=it)


@contextmanager
def on_slurm(image, folder):
    with slurm.cluster(image, folder) as it:
        flags = ["submit", "slurm", it.image, "--gpus=0"]
        yield SimpleNamespace(env=it.env, flags=lambda name: [*flags, f"--out={it.shared / name}"], service=it)


@contextmanager
def on_sagemaker(image, folder):
    with sagemaker.service(image, folder) as it:
        flags = [
            "submit",
            "sagemaker",
            it.image,
            "--no-wait",
            "--no-check",
            "--instance=m5.large",
            f"--output={it.output}",
        ]
        flags += ["--role=arn:aws:iam::123456789012:role/job"]
        yield SimpleNamespace(env=it.env, flags=lambda name: [*flags, f"--name={name}"], service=it)


@contextmanager
def on_tractorun(image, folder):
    with ytsaurus.service(image, folder) as it:
        flags = ["submit", "tractorun", it.image, "--no-wait", "--gpus=0", "--yt-path=//tmp/runs"]
        yield SimpleNamespace(env=it.env, flags=lambda _name: flags, service=it)


PLATFORMS = {
    "local": local,
    "kubernetes": on_kubernetes,
    "slurm": on_slurm,
    "sagemaker": on_sagemaker,
    "tractorun": on_tractorun,
}


@pytest.fixture(scope="module", params=[pytest.param(n, marks=[pytest.mark.long] * (n != "local")) for n in PLATFORMS])
def platform(request, slim, tmp_path_factory):
    with PLATFORMS[request.param](slim, tmp_path_factory.mktemp(request.param)) as it:
        it.name = request.param
        it.run = lambda *arguments, env=None: rlbake(*arguments, env=it.env | (env or {}), timeout=600)
        yield it


def only(name):
    return pytest.mark.parametrize("platform", [pytest.param(name, marks=pytest.mark.long)], indirect=True)


def submit(platform, *arguments, name=None):
    done = platform.run(*platform.flags(name or f"job-{secrets.token_hex(3)}"), "--nodes=2", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["job"]


def status(platform, handle, *flags):
    """With no record of the job, as on another machine."""
    done = platform.run("status", handle, "--json", *flags, env={"XDG_STATE_HOME": os.devnull})
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)
    assert done.returncode == (found["exit_code"] if flags else 0)
    return found


def follow_until(platform, handle, words):
    """Then leave, as with Ctrl-C."""
    command, options = [*RLBAKE, "logs", handle, "--follow"], {"env": os.environ | platform.env, "cwd": ROOT / "tests"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as follower:
        assert any(words in line for line in follower.stdout)
        follower.send_signal(signal.SIGTERM)  # a test run in the background has SIGINT ignored


def fetched(platform, handle, folder, *flags):
    done = platform.run("fetch", handle, "--out", folder, *flags)
    assert done.returncode == 0, done.stderr
    return folder


def test_a_job_is_followed_from_its_submission_to_its_model(platform, tmp_path):
    handle = submit(platform, "--", "python", "-c", JOB, "25")
    assert handle.startswith(f"{platform.name}://")
    follow_until(platform, handle, "STEP 1 on 2 nodes")
    assert status(platform, handle)["state"] == "running"
    followed = platform.run("logs", handle, "--follow")
    assert followed.returncode == 0, followed.stderr
    assert [followed.stdout.count(words) for words in ("STEP 1", "STEP 2", "succeeded (exit 0)")] == [1, 1, 2]
    assert [(each["job"], each["state"]) for each in json.loads(platform.run("jobs", "--json").stdout)] == [
        (handle, "succeeded")
    ]
    out = fetched(platform, handle, tmp_path)
    assert sum("STEP 2" in log.read_text() for log in out.glob("logs/*.log")) == 1
    if platform.name != "tractorun":  # YTsaurus keeps no files
        assert json.loads((out / "report.json").read_text())["nodes"] == 2
        assert (out / "model/weights").read_bytes() == bytes(range(256)) * 5000


def test_a_job_that_is_stopped_saves_first(platform, tmp_path):
    handle = submit(platform, "--", "python", "-c", JOB, "999")
    follow_until(platform, handle, "STEP 1")
    assert [platform.run("stop", handle).returncode for _twice in range(2)] == [0, 0]
    assert status(platform, handle, "--wait").items() >= {"state": "stopped", "exit_code": 143}.items()
    if platform.name != "tractorun":  # YTsaurus gives no notice
        out = fetched(platform, handle, tmp_path, "--checkpoints")
        assert json.loads((out / "report.json").read_text())["outcome"] == "stopped"
        assert (out / "saved").read_text() == (out / "checkpoints/saved").read_text() == "saved"
        assert "SAVED" in platform.run("logs", handle).stdout


def test_a_job_that_fails_gives_its_code_and_its_cause(platform):
    job = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB' >&2; exit 7"
    found = status(platform, submit(platform, "--", "bash", "-c", job), "--wait")
    assert found.items() >= {"state": "failed", "exit_code": 7, "cause": "gpu-oom"}.items()
    assert "memory" in found["reason"]


def test_the_guides_commands_take_a_jobs_name(slim, tmp_path):
    rlbake("run", slim, "--detach", "--offline", "--out", tmp_path / "my-job", "--", "echo", "HELLO")
    shown = [guides.follow(command, tmp_path).stdout for command in guides.shown_for("jobs")]
    assert "HELLO" in shown[2]
    assert (tmp_path / "runs/my-job/report.json").exists()


@only("kubernetes")
@pytest.mark.parametrize(
    ("set_up", "flags", "words"),
    [
        ("create quota all --hard=pods=1", [], "allows pods=1"),
        ("create quota all --hard=requests.cpu=400m", [], "allows requests.cpu=400m"),
        ("create quota all --hard=limits.memory=9Gi", [], "must specify limits.memory"),
        ("label namespace {} pod-security.kubernetes.io/enforce=restricted", [], "violates PodSecurity"),
        ("", ["--service-account=absent"], 'serviceaccount "absent" not found'),
        ("", ["--results=absent"], '"absent" is not found'),
    ],
)
def test_a_job_that_can_never_have_its_pods_is_refused(platform, set_up, flags, words):
    cluster, namespace = platform.service, f"team-{secrets.token_hex(3)}"
    cluster.kubectl("create", "namespace", namespace)
    eventually(lambda: cluster.kubectl("-n", namespace, "get", "serviceaccounts", "-o", "name"))
    if set_up:
        cluster.kubectl("-n", namespace, *set_up.format(namespace).split())
    eventually(
        lambda: (
            "quota" not in set_up
            or cluster.kubectl("-n", namespace, "get", "quota", "all", "-ojsonpath={.status.used}")
        )
    )
    done = platform.run(
        "submit", "kubernetes", cluster.image, "--gpus=0", "--nodes=2", f"--namespace={namespace}", *flags, "--", "true"
    )
    assert done.returncode == 65
    assert words in done.stderr
    assert cluster.kubectl("-n", namespace, "get", "jobs,secrets,services", "-o", "name") == ""


@only("kubernetes")
def test_a_job_says_why_it_waits_and_its_name_is_free_when_it_has_ended(platform):
    def leftovers():
        return platform.service.kubectl(
            "get", "secret,service", "--field-selector=metadata.name=again", "-o", "name"
        ).split()

    handle = submit(platform, "--node-selector=pool=absent", "--", "true", name="again")
    eventually(lambda: "didn't match Pod's node affinity/selector" in status(platform, handle)["reason"])
    taken = platform.run(*platform.flags("again"), "--", "true")
    assert (taken.returncode, leftovers()) == (64, ["secret/again", "service/again"])
    assert platform.run("stop", handle, "--wait").returncode == 0
    assert platform.run(*platform.flags("again"), "--wait", "--", "true").stdout == "again\n"
    assert platform.run("status", "again").stdout.startswith("succeeded")
    assert platform.run("status", handle).stdout.startswith("stopped")
    assert leftovers() == ["service/again"]
    platform.service.kubectl("delete", "job", "again")
    eventually(lambda: not leftovers())
    assert platform.run("status", handle, "--wait", env={"XDG_STATE_HOME": os.devnull}).returncode == 76


# It ends well once it has been started again, in place or by the platform.
AGAIN = """
import os, ray, time
ray.init()
is_first = os.environ["RLBOOT_ATTEMPT"] == "1" and not os.path.exists("/opt/ml/checkpoints/begun")
open("/opt/ml/checkpoints/begun", "w").close()
print("STEP", 2 - is_first, "on", len(ray.nodes()), "nodes", flush=True)
time.sleep(999 * is_first)
"""


@pytest.mark.parametrize(
    ("platform", "rank", "attempts"),
    [
        pytest.param(*row, marks=pytest.mark.long)
        for row in (("kubernetes", 1, 2), ("kubernetes", 0, 1), ("slurm", 1, 1))
    ],
    indirect=["platform"],
)
def test_a_killed_node_is_replaced(platform, rank, attempts, tmp_path):
    handle = submit(platform, "--restarts=1", "--", "python", "-c", AGAIN)
    follow_until(platform, handle, "STEP 1")
    platform.service.kill_rlboot(rank)
    assert status(platform, handle, "--wait")["state"] == "succeeded"
    assert "STEP 2 on 2 nodes" in platform.run("logs", handle).stdout
    assert len(json.loads((fetched(platform, handle, tmp_path) / "report.json").read_text())["attempts"]) == attempts


@only("kubernetes")
def test_a_jobs_own_failure_replaces_no_pod(platform):
    handle = submit(platform, "--restarts=3", "--", "bash", "-c", "echo BEGUN; exit 7", name="own-mistake")
    assert status(platform, handle, "--wait")["exit_code"] == 7
    assert len(platform.service.kubectl("get", "pods", "--selector=job-name=own-mistake", "-o", "name").split()) <= 2


@only("slurm")
def test_a_job_has_saved_and_reported_by_its_time_limit(platform, tmp_path):
    handle = submit(platform, "--time-limit=3m", "-e", "RLBOOT_STOP_TIMEOUT=20", "--", "python", "-c", JOB, "999")
    assert status(platform, handle, "--wait")["state"] == "stopped"
    out = fetched(platform, handle, tmp_path)
    assert (out / "saved").exists()
    assert json.loads((out / "report.json").read_text())["outcome"] == "stopped"
    assert "DUE TO TIME LIMIT" not in platform.run("logs", handle).stdout


@only("slurm")
def test_under_apptainer_a_job_has_room_in_its_home_whatever_the_login_shell_has(platform):
    comment, job = 'Ann\'s "first" run#3 \\', 'head -c 1G /dev/zero >~/big && rm ~/big && [ -z "${CC:-}" ]'
    flags = [*platform.flags("home"), "--nodes=2", f"--sbatch=--comment={comment}", "--wait", "--", "bash", "-c", job]
    done = platform.run(*flags, env={"RAY_ADDRESS": "old:6379", "CC": "/site/gcc"})
    assert done.returncode == 0, done.stderr
    shown = subprocess.check_output(
        ["scontrol", "show", "job", done.stdout.strip()], env=os.environ | platform.env, text=True
    )
    assert f"Comment={comment}" in shown


@only("sagemaker")
def test_a_log_outlasts_its_tokens_and_the_credentials_and_a_loose_model_is_fetched(platform, tmp_path):
    handle = submit(platform, "--no-compress", "--", "python", "-c", JOB, "30")
    command, options = [*RLBAKE, "logs", handle, "--follow"], {"env": os.environ | platform.env, "cwd": ROOT / "tests"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as follower:
        assert any("STEP 1" in line for line in follower.stdout)
        platform.service.expire_tokens()
        platform.service.refuse("ExpiredTokenException", 10)
        rest, warnings = follower.stdout.read(), follower.stderr.read()
    assert (follower.returncode, rest.count("STEP 1"), rest.count("STEP 2")) == (0, 0, 1)
    assert "ExpiredToken" in warnings
    assert (fetched(platform, handle, tmp_path) / "model/weights").exists()
    assert (tmp_path / "report.json").exists()
