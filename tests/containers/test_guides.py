"""The docs' commands, as they are shown. The demo, the pushes, smoke and TRL are with the tests of their kind."""

import json
import re
import shutil

import pytest

from support import guides
from support.images import config
from support.programs import ROOT, run

pytestmark = pytest.mark.docker

RECIPE = ROOT / "tests/containers/published/sagemaker-grpo.sh"


def test_check_prints_what_its_guide_shows(cuda, tmp_path):
    shutil.copy(RECIPE, tmp_path / "my_script.sh")
    (command,) = guides.shown_for("check")
    shown = re.search(r"(?s)```text\n(.*?)```", (ROOT / "docs/check.md").read_text())[1]
    printed = guides.follow(command, tmp_path, code=65).stdout
    assert [line for line in shown.splitlines() if line not in printed.splitlines()] == []


def test_a_local_cluster(slim, tmp_path):
    (tmp_path / "train.py").write_text("import ray; ray.init(); print(len(ray.nodes()), 'nodes')")
    (cluster,) = guides.shown_for("slim")
    assert "3 nodes" in guides.follow(cluster.replace("IMAGE", f"{slim} --offline"), tmp_path).stdout


@pytest.mark.long
def test_the_readme_from_the_demo_to_a_rehearsed_job(cuda, tag, tmp_path):
    guides.write_the_readers_files(tmp_path)
    for command in guides.shown_for("walk"):
        guides.follow(command.replace("grpo:v1", tag).replace("--rehearse", "--rehearse --offline"), tmp_path)
    (report,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/report.json"))
    assert [step["step"] for step in report["metrics"]] == [1, 2]
    assert report["model"] == "/opt/ml/model"
    assert config(tag)["Labels"]["rlbake.dataset.mine"] == "local"


@pytest.mark.long
def test_a_script_of_ones_own_rehearses_with_the_recipes_example(cuda, tmp_path):
    created = run("docker", "create", cuda).stdout.strip()
    for baked, mounted in (("data", "data"), ("model", "qwen")):
        run("docker", "cp", f"{created}:/opt/rlbake/rehearsal/{baked}", tmp_path / mounted, check=True)
    run("docker", "rm", created, check=True)
    (recipe,), (command,) = guides.shown_for("recipe"), guides.shown_for("own script")
    reward = "def compute_score(**sample):\n    return 0.25\n"
    (tmp_path / "data/reward.py").write_text(reward)
    (tmp_path / "my_script.sh").write_text(
        f"MODEL=/models/qwen DATA=/data {recipe.replace('=reward', '=/data/reward')}"
    )
    guides.follow(command.replace("--rehearse", "--rehearse --offline"), tmp_path)
    (report,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/report.json"))
    assert [step["reward"] for step in report["metrics"]] == [0.25, 0.25]


@pytest.mark.long
def test_the_quick_benchmarks_print_their_rows(cuda, tmp_path):
    command = guides.shown_for("bench")[0]
    printed = guides.follow(f'{command} ARGS="scale overhead --runs 1"', tmp_path).stdout
    assert [row.count("|") for row in printed.splitlines() if row.startswith("|")] == [7] * 11


@pytest.mark.long
@pytest.mark.parametrize("command", guides.shown_for("lock"))
def test_locking_again_changes_nothing(command, tmp_path):
    for folder in ("src", "images", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    guides.follow(command, tmp_path, {"PYTHONPATH": str(tmp_path / "src")})
    assert run("diff", "-r", ROOT / "images", tmp_path / "images").stdout == ""
