import json

import pytest
from docker.models.images import Image

from rlbake.errors import BadInputError
from rlbake.registry import ecr
from rlbake.schedulers import image
from rlbake.schedulers.job import seconds_in
from support.jobs import IMAGE, job
from support.programs import rlbake

PLATFORMS = ["sagemaker", "slurm", "kubernetes", "tractorun"]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_dry_run_hides_a_secret_in_the_command_and_in_any_variable(platform):
    variables = ["DB_PASS=hunter2a", "AUTHORIZATION=Bearer hunter2b", "CACHE=redis://:hunter2c@host"]
    variables += ["DATA=https://b.example/k?X-Amz-Signature=hunter2d", "RLBOOT_SERVER_ARGS=--api-key hunter2e"]
    variables += ["HEADERS=mine hunter2a"]
    command = ["é.sh", "--api-key", "hunter2f", "+judge.url='https://me:hunter2g@host'", "hunter2a", "last=word"]
    done = rlbake("submit", platform, IMAGE, "--dry-run", *(f"-e{each}" for each in variables), "--", *command)
    assert "last=word" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert "The command holds a secret" in done.stderr


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_dry_run_shows_settings_that_only_sound_secret(platform):
    plain = {"MAX_TOKEN_LEN": "40961", "PPO_MAX_TOKEN_LEN_PER_GPU": "32768", "EOS_TOKEN_ID": "151645"}
    plain |= {"PAD_TOKEN": "endoftext", "PROMPT_KEY": "riddle"}
    done = rlbake("submit", platform, IMAGE, "--dry-run", *(f"-e{name}={value}" for name, value in plain.items()))
    assert [value for value in plain.values() if value not in done.stdout] == []


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_dry_run_needs_no_pushed_image_nor_a_gpu_count_and_shows_no_secret(platform):
    secrets = ["-e", "MINE", "-e", "HF_TOKEN=hunter2", "-e", "INDEX=https://me:hunter2@index.example"]
    secrets += ["-e", "REPOSITORY=https://hunter2@git.example", "-e", "WANDB_KEY=hunter2"]
    flags = ["--nodes=2", *secrets, "-e", "MAX_TOKENS=77", "--dry-run"]
    done = rlbake("submit", platform, "H100", *flags, "--", "grpo.sh", env={"MINE": "hunter2"})
    assert done.returncode == 0, done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert [word for word in ("rlbake-cuda:latest", "grpo.sh", "77") if word not in done.stdout] == []


@pytest.mark.parametrize(
    ("platform", "program"), [*zip(PLATFORMS[1:], ["sbatch", "kubectl", "tractorun"], strict=True)]
)
def test_a_missing_client_is_named(platform, program, tmp_path):
    done = rlbake("submit", platform, IMAGE, "--gpus=8", "--", "grpo.sh", env={"PATH": "/nowhere"}, cwd=tmp_path)
    assert done.returncode == 1
    assert f"The {program} program is not on PATH" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["slurm", "cuda", "--gpus=8", "--", "x"], "rlbake push cuda"),
        (["slurm", IMAGE, "--", "x"], "Pass --gpus"),
        (["slurm", IMAGE, "--gpus=8"], "no job to run"),
        (["slurm", IMAGE, "--dry-run", "--sbatch", "--qos=a\nid"], "is not an option"),
        (["slurm", IMAGE, "--dry-run", "--out", "/a,b"], "cannot be mounted"),
        (["slurm", IMAGE, "--dry-run", "-e", "A;id=1"], "not a valid variable name"),
        (["slurm", IMAGE, "--dry-run", "-e", "PATH=/mine"], "hide srun"),
        (["slurm", "/a.sif", "--dry-run", "--runtime=pyxis"], "a file for apptainer"),
        (["slurm", IMAGE, "--dry-run", "--out", "/caf\udce9"], "cannot be mounted"),
        (["kubernetes", IMAGE, "--name", "my_job"], "letters, digits and hyphens"),
        (["kubernetes", IMAGE, "-v", "./data:/data"], "PersistentVolumeClaim"),
        (["tractorun", IMAGE, "--time-limit", "90"], "such as 90m"),
        (["sagemaker", IMAGE, "--", "x"], "needs --instance, --role, --output"),
        (["sagemaker", "rocm", "--dry-run"], "SageMaker has none"),
        (["sagemaker", IMAGE, "--dry-run", "--subnet=subnet-1"], "needs both"),
        (
            ["sagemaker", IMAGE, "--region=eu-west-1", "--instance=a", "--role=b", "--output=c"],
            "ECR in the job's region",
        ),
    ],
)
def test_a_job_that_cannot_work_is_refused(arguments, words):
    done = rlbake("submit", *arguments)
    assert done.returncode == 64, done.stderr
    assert done.stdout == ""
    assert words in done.stderr


def test_what_no_platform_can_carry_is_refused_by_name():
    with pytest.raises(BadInputError, match="Argument 2 of the command"):
        job(["job", "caf\udce9"])


@pytest.mark.parametrize(("text", "seconds"), [("90m", 5400), ("2D 12H", 216000), ("1.5h", 5400)])
def test_durations(text, seconds):
    assert seconds_in(text) == seconds


def test_a_platforms_flags_can_be_set_in_rlbake_toml(tmp_path):
    (tmp_path / "rlbake.toml").write_text('[submit.slurm]\nnodes = 3\npartition = "gpu"\ntime-limit = "2h"\n')
    script = rlbake("submit", "slurm", IMAGE, "--dry-run", "--nodes=5", cwd=tmp_path).stdout
    assert [word for word in ("--nodes=5", "--partition=gpu", "--time=120") if word not in script] == []


def test_a_digest_that_docker_lists_for_a_local_name_is_not_taken_for_a_push(monkeypatch):
    def found(*digests):
        attrs = {"RepoDigests": digests, "Config": {"Entrypoint": ["rlboot"]}}
        monkeypatch.setattr(image, "_local", lambda _name: Image(attrs))
        return image.launchable("cuda", must_be_pushed=True).reference

    unpushed = f"rlbake-cuda@{IMAGE.partition('@')[2]}"  # as the containerd image store lists it
    assert found(unpushed, IMAGE) == IMAGE
    with pytest.raises(BadInputError, match="rlbake push"):
        found(unpushed)


def test_only_a_host_of_aws_counts_as_ecr():
    domains = ("amazonaws.com", "amazonaws.com.cn", "example.com", "amazonaws.com.example.com")
    assert [ecr.region_of(f"123456789012.dkr.ecr.eu-1.{domain}") for domain in domains] == ["eu-1", "eu-1", None, None]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_with_no_image_the_files_tag_is_submitted(platform, tmp_path):
    (tmp_path / "rlbake.toml").write_text('tag = "registry.example/mine:v1"')
    done = rlbake("submit", platform, "--dry-run", "--", "my-job.sh", cwd=tmp_path)
    assert "mine:v1" in done.stdout
    assert "my-job.sh" in done.stdout


@pytest.mark.parametrize(
    ("platform", "flags", "shell", "words"),
    [
        ("kubernetes", [], "600", "terminationGracePeriodSeconds: 120\n"),
        ("kubernetes", ["-e", "RLBOOT_STOP_TIMEOUT=600"], "", "terminationGracePeriodSeconds: 630\n"),
        ("kubernetes", ["-e", "RLBOOT_STOP_TIMEOUT"], "0.5", "terminationGracePeriodSeconds: 31\n"),
        ("slurm", ["-e", "RLBOOT_STOP_TIMEOUT=600"], "5", "--signal=B:USR1@630\n"),
        ("slurm", [], "600", "--signal=B:USR1@630\n"),
    ],
)
def test_the_grace_period_is_the_stop_timeout_plus_30_s(platform, flags, shell, words):
    assert words in rlbake("submit", platform, IMAGE, "--dry-run", *flags, env={"RLBOOT_STOP_TIMEOUT": shell}).stdout


def test_the_images_own_stop_timeout_counts_unless_it_is_overridden(monkeypatch):
    attrs = {"Config": {"Entrypoint": ["rlboot"], "Env": ["RLBOOT_STOP_TIMEOUT=300"]}}
    monkeypatch.setattr(image, "_local", lambda _name: Image(attrs))
    found = image.launchable(IMAGE, must_be_pushed=True)
    assert job(image=found).grace_seconds() == 330
    assert job(image=found, env={"RLBOOT_STOP_TIMEOUT": "10"}).grace_seconds() == 40


@pytest.mark.parametrize(
    ("platform", "timeout", "limit", "warns"),
    [
        ("sagemaker", 90, "1h", False),
        ("sagemaker", 91, "1h", True),
        ("slurm", 600, "1h", False),
        ("slurm", 600, "20m", True),
    ],
)
def test_a_stop_timeout_that_the_platform_cannot_give_is_a_warning(platform, timeout, limit, warns):
    done = rlbake("submit", platform, IMAGE, "--dry-run", f"--time-limit={limit}", f"-eRLBOOT_STOP_TIMEOUT={timeout}")
    assert done.returncode == 0
    assert ("RLBOOT_STOP_TIMEOUT" in done.stderr) is warns


def test_a_stop_timeout_that_rlboot_would_refuse_is_not_submitted():
    with pytest.raises(BadInputError, match="RLBOOT_STOP_TIMEOUT is '10m'"):
        job(env={"RLBOOT_STOP_TIMEOUT": "10m"}).grace_seconds()


@pytest.mark.parametrize(
    ("platform", "patch", "shown", "gone"),
    [
        (
            "sagemaker",
            "RetryStrategy: {MaximumRetryAttempts: 2}\nCheckpointConfig: null",
            '"MaximumRetryAttempts": 2',
            "Checkp",
        ),
        (
            "slurm",
            "qos: high\nbegin: 12:30:00\nexclusive: null",
            "#SBATCH --qos=high\n#SBATCH --begin=12:30:00\n",
            "exclusive",
        ),
        (
            "kubernetes",
            "metadata: {annotations: {since: 2026-01-02}}\nspec: {backoffLimit: ~}",
            '"2026-01-02"',
            "backoff",
        ),
        ("tractorun", "yt_task_spec: {port_count: 3}\nyt_operation_spec: ~", '{"port_count": 3}', "time_limit"),
    ],
)
def test_a_patch_adds_and_removes(platform, patch, shown, gone, tmp_path):
    (tmp_path / "site.yaml").write_text(f"\ufeff{patch}".replace("\n", "\r\n"))
    plain, patched = (
        rlbake("submit", platform, IMAGE, "--dry-run", *flag, cwd=tmp_path) for flag in ([], ["--patch=site.yaml"])
    )
    assert gone in plain.stdout
    assert shown in patched.stdout, patched.stderr
    assert gone not in patched.stdout


@pytest.mark.parametrize(
    ("platform", "patch", "words"),
    [
        ("slurm", "a: [", "cannot be read"),
        ("slurm", "a: .nan", "cannot be read"),
        ("slurm", "- a", "no mapping"),
        ("slurm", "spec: {a: 1}", "not an option of sbatch"),
        ("slurm", json.dumps({"comment": "a\nid"}), "is not an option"),
        ("sagemaker", "Tag: []", "Did you mean Tags?"),
        ("sagemaker", "ResourceConfig: {InstanceCount: two}", "InstanceCount has to be of the type integer"),
        ("sagemaker", "RoleArn: null", "RoleArn is missing"),
        ("kubernetes", "spec: {template: {spec: {containers: [{name: node}]}}}", "replaces the whole list"),
        ("tractorun", "pool: mine", "yt_operation_spec and yt_task_spec"),
    ],
)
def test_a_bad_patch_is_refused(platform, patch, words, tmp_path):
    (tmp_path / "site.yaml").write_text(patch)
    done = rlbake("submit", platform, IMAGE, "--dry-run", "--patch=site.yaml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (64, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("platform", "patch"),
    [
        ("sagemaker", "Environment: {HF_TOKEN: hunter2}"),
        ("sagemaker", "HyperParameters: {api_key: hunter2}"),
        ("slurm", "export: ALL,HF_TOKEN=hunter2"),
        ("kubernetes", "spec: {template: {spec: {initContainers: [{env: [{name: HF_TOKEN, value: hunter2}]}]}}}"),
        ("tractorun", "yt_operation_spec: {secure_vault: {a: hunter2}}"),
        ("tractorun", "yt_task_spec: {environment: {HF_TOKEN: hunter2}}"),
    ],
)
def test_a_dry_run_shows_no_secret_from_a_patch(platform, patch, tmp_path):
    (tmp_path / "site.yaml").write_text(patch)
    done = rlbake("submit", platform, IMAGE, "--dry-run", "--patch=site.yaml", cwd=tmp_path)
    assert done.returncode == 0
    assert "hunter2" not in done.stdout


@pytest.mark.parametrize("command", ["status", "logs", "stop", "fetch"])
@pytest.mark.parametrize(
    "handle", ["my-job", "pbs://1", "slurm://--all", "kubernetes://c/ns", "sagemaker://", "local://a/%00"]
)
def test_a_bad_handle_is_refused(command, handle, tmp_path):
    done = rlbake(command, handle, cwd=tmp_path)
    assert done.returncode == 64
    assert "handle" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("platform", "words"),
    [
        ("kubernetes", "backoffLimitPerIndex: 2"),
        ("slurm", "#SBATCH --requeue"),
        ("sagemaker", '"MaximumRetryAttempts": 2'),
        ("tractorun", "RLBOOT_RESTARTS"),
    ],
)
def test_restarts_set_up_the_platform_and_rlboot(platform, words):
    plain, asked = (
        rlbake("submit", platform, IMAGE, "--dry-run", *more, "--", "true") for more in ([], ["--restarts=2"])
    )
    assert words not in plain.stdout
    assert words in asked.stdout, asked.stderr
    assert "RLBOOT_RESTARTS" in asked.stdout


def test_sagemakers_time_limit_is_a_deadline_for_a_job_that_needs_long_to_save(tmp_path):
    (patch := tmp_path / "patch.yaml").write_text("StoppingCondition: {MaxRuntimeInSeconds: 7200}")
    done = rlbake("submit", "sagemaker", IMAGE, "--dry-run", "--patch", patch, "-e", "RLBOOT_STOP_TIMEOUT=600")
    assert json.loads(done.stdout)["Environment"]["RLBOOT_TIME_LIMIT"] == "7200"
