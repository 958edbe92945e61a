"""`rlbake check`, and the same check inside a launch. tests/verl_launcher tests the rules one by one."""

import json
import shutil
import sys
from pathlib import Path

import huggingface_hub
import pytest

from support.images import build
from support.programs import ROOT, rlbake, run, write_program
from support.rehearsals import heads_log, problems, pytest_as_the_job, rehearse

pytestmark = pytest.mark.docker

PUBLISHED = Path(__file__).parent / "published"
# What `check` says to change in each, and the image whose engine it names.
FIXES = {
    "sagemaker-grpo": ("cuda", {}),
    "tractorun-ppo": (
        "cuda",
        {
            "+trainer.val_before_train=False": "trainer.val_before_train=False",
            "actor_rollout_ref.actor.ppo_micro_batch_size=8": "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1",
            "critic.ppo_micro_batch_size=8": "critic.ppo_micro_batch_size_per_gpu=1",
            '"$@"': "actor_rollout_ref.rollout.name=vllm",
        },
    ),
    "amd-ppo": (
        "cuda-sglang",
        {f"critic.model.fsdp_config.{k}_offload=True": f"critic.fsdp.{k}_offload=True" for k in ("param", "optimizer")},
    ),
}


def check(*arguments, image="cuda", **options):
    done = rlbake("check", image, "--json", *arguments, **options)
    result = json.loads(done.stdout)
    assert done.returncode == (0 if result["passed"] else 65)
    result["problems"] = [f"{f['message']} {f['fix']}" for f in result["findings"] if f["kind"] == "problem"]
    return result


@pytest.mark.parametrize(("nodes", "key"), [(4, None), (3, "data.train_batch_size"), (8, "micro_batch_size_per_gpu")])
def test_a_published_recipe_passes_only_on_its_own_cluster(cuda, nodes, key):
    result = check(f"--nodes={nodes}", "--instance=ML.g6e.48xlarge", "--", "bash", "sagemaker-grpo.sh", cwd=PUBLISHED)
    assert result["is_checked"]
    assert result["passed"] == (not key)
    assert not key or key in "".join(result["problems"])


@pytest.mark.parametrize("recipe", ["grpo.sh", "ppo.sh"])
def test_the_recipes_pass_before_their_data_is_mounted(cuda, recipe):
    result = check("--nodes=3", "--gpus=8", "-e", "DATA=/opt/ml/input/data/train", "--", recipe)
    assert result["is_checked"]
    assert {finding["kind"] for finding in result["findings"]} == {"not checked"}


def test_with_the_launcher_skipped_the_job_is_not_checked(cuda):
    result = check("--gpus=8", "-e", "RLBOOT_SKIP=launcher", "--", "grpo.sh", "trainer.nnodes=2")
    assert not result["is_checked"]
    assert result["passed"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("set -e; python -c 'import socket; socket.create_connection((\"192.0.2.1\", 9))'; grpo.sh", "unreachable"),
        ("python -m verl.trainer.main_ppo trainer.n_gpus_per_node=$(nvidia-smi -L | wc -l)", "counts the GPUs itself"),
    ],
)
def test_a_script_that_never_reaches_the_trainer_is_not_checked(cuda, tmp_path, script, words):
    write_program(tmp_path / "job.sh", script)
    result = check("--gpus=8", "-v", f"{tmp_path}:/mine", "--", "/mine/job.sh")
    assert not result["is_checked"]
    assert result["passed"]
    assert words in result["findings"][0]["message"]


def test_strict_fails_a_job_that_was_not_checked(cuda):
    assert not check("--gpus=8", "--strict", "--", "true")["passed"]


def test_a_script_may_write_beside_itself_and_the_users_files_stay_untouched(cuda, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/weights").write_bytes(b"1" * 1_000_000)
    script = "set -e; cd /mine; grep -q 1 results/weights; rm -r results; mkdir logs; echo > notes; grpo.sh > logs/1"
    write_program(tmp_path / "job.sh", f"{script}; grpo.sh trainer.nnodes=2")
    (tmp_path / "notes").write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    result = check("--gpus=8", "-v", f"{tmp_path}:/mine", "--", "/mine/job.sh")
    assert result["problems"][0].startswith("Trainer 2: trainer.nnodes=2")
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (["--", "gpro.sh"], "The image has no gpro.sh"),
        (["--", "bash", "absent.sh"], "The image has no absent.sh"),
        (["--", "env", "A=1", "bash", "absent.sh"], "The image has no absent.sh"),
        (["-e", "RLBAKE_MODELS=/models/a:/models/b", "--", "grpo.sh"], "Set MODEL"),
    ],
)
def test_a_job_that_cannot_start_is_a_problem(cuda, job, words):
    assert words in "".join(check("--gpus=8", *job)["problems"])


def test_submit_refuses_a_script_that_is_not_in_the_image_unless_it_may_be_mounted(cuda, tmp_path):
    write_program(tmp_path / "mine.sh", "grpo.sh")
    submit, job = ["submit", "kubernetes", "cuda", "--gpus=8", "--dry-run"], ["--", "bash", "mine.sh"]
    assert rlbake(*submit, *job, cwd=tmp_path).returncode == 65
    mounted = rlbake(*submit, "-v", "code:/opt/ml/code", *job, cwd=tmp_path)
    assert mounted.returncode == 0
    assert "not checked: The job's code" in mounted.stderr


def test_submit_checks_a_trainer_first_and_lets_other_commands_pass(cuda):
    submit = ["submit", "kubernetes", "cuda", "--gpus=8", "--dry-run"]
    refused = rlbake(*submit, "--", "grpo.sh", "trainer.nnodes=2")
    assert refused.returncode == 65
    assert refused.stdout == ""
    assert "Set trainer.nnodes=1" in refused.stderr
    for rest in (["--no-check", "--", "grpo.sh", "trainer.nnodes=2"], ["--", "sleep", "999"], ["--", "grpo.sh"]):
        assert rlbake(*submit, *rest).stdout.startswith("apiVersion")


@pytest.mark.long
def test_a_launch_is_refused_once_and_a_pipe_does_not_hide_it(cuda, tmp_path):
    (tmp_path / "job.sh").write_bytes(
        b"\xef\xbb\xbfecho began\r\ngrpo.sh data.train_batch_size=4096 2>&1 | tee log\r\n"
    )
    flags = ["-e", "RLBOOT_SKIP=gpu-test,all-reduce", "--", "bash", "job.sh"]
    report = rehearse(out := tmp_path / "out", *flags, code=65, cwd=tmp_path)
    assert report["outcome"] == "refused"
    assert report["cause"] == "batch-arithmetic"
    assert "1024 rows" in report["message"]
    assert heads_log(out).count("began") == 1


@pytest.mark.long
def test_the_rules_agree_with_the_real_trainer(cuda, tmp_path):
    pytest_as_the_job(tmp_path, "launcher/agreement.py")


@pytest.mark.long
def test_the_names_read_from_verls_source_are_those_in_its_registries(cuda, tmp_path):
    pytest_as_the_job(tmp_path, "launcher/registries.py")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Real rows if there are any, and a real tokenizer beside the sizes of a 7B model, which has no weights."""
    folder = tmp_path_factory.mktemp("inputs")
    huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json", local_dir=folder / "model"
    )
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    (config := folder / "model/config.json").write_text(json.dumps(json.loads(config.read_text()) | sizes))
    run(
        sys.executable,
        ROOT / "scripts/prepare-gsm8k.py",
        "--from",
        problems(folder),
        "--out",
        folder / "data",
        check=True,
    )
    return folder


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "shape", "model", "data"),
    [
        ("sagemaker-grpo", (4, 8), "/opt/ml/code/verl/models/Qwen/Qwen2.5-3B-Instruct", "/opt/ml/code/verl/data/gsm8k"),
        ("tractorun-ppo", (1, 8), "/models/Qwen2.5-0.5B-Instruct", "/data/gsm8k"),
        ("amd-ppo", (1, 2), "/opt/ml/code/Qwen/Qwen2.5-0.5B-Instruct", "/opt/ml/data/gsm8k"),
    ],
    ids=FIXES,
)
def test_a_published_recipe_is_told_what_to_change_and_then_passes_and_rehearses(
    inputs, tmp_path, name, shape, model, data
):
    (image, changes), script = FIXES[name], Path(shutil.copy(PUBLISHED / f"{name}.sh", tmp_path))
    build(image)
    job = ["-v", f"{inputs}/model:{model}:ro", "--", "bash", script.name]
    size = [f"--nodes={shape[0]}", f"--gpus={shape[1]}"]
    told = check(*size, *job, image=image, cwd=tmp_path)["problems"]
    assert len(told) == len(changes)
    assert [new for new in changes.values() if new not in "".join(told)] == []
    for old, new in changes.items():
        script.write_text(script.read_text().replace(old, new))
    fixed = check(*size, *job, image=image, cwd=tmp_path)
    assert fixed["is_checked"]
    assert fixed["problems"] == []

    sample = ["-v", f"{inputs}/data:{data}:ro"]  # a rehearsal needs fewer rows than the real batch
    report = rehearse(out := tmp_path / "out", *sample, *job, image=image, cwd=tmp_path)
    assert [step["step"] for step in report["metrics"]] == [1, 2]
    assert "A tiny random model" in heads_log(out)
    saves = "save_freq=-1" not in script.read_text()
    assert (out / "model/model.safetensors").exists() == saves
    assert ("No model will be exported" in heads_log(out)) == (not saves)
