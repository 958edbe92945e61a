"""`--stack`, with the real uv and rattler, on registries of our own."""

import hashlib
import json
import re

import pytest

from rlbake.errors import BadInputError
from rlbake.image import context, stack
from rlbake.image.extras import Extras
from rlbake.image.stack import finding, lock
from rlbake.image.stack.project import StackFile
from support import stacks
from support.programs import rlbake, run

OLD = "verl==0.4.1\nvllm==0.8.5\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with stacks.registries(tmp_path_factory.mktemp("registries")) as running:
        yield running


@pytest.fixture
def project(tmp_path, server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    (tmp_path / "My Project").mkdir()
    return tmp_path / "My Project"


def build(project, text=None, *flags, code=0, name="requirements.txt"):
    if text is not None:
        (project / name).write_text(text)
    done = rlbake("build", "--stack", name, "--dry-run", *flags, cwd=project)
    assert done.returncode == code, done.stderr
    return done


def locked(project):
    return lock.read(project / "requirements.rlbake.lock")


def manifest(dockerfile):
    return json.loads(re.search(r"/install-rlboot python3 '(.*)'", dockerfile)[1])


def read(folder, text, name="requirements.txt", extras=()):
    (folder / name).write_text(text)
    return finding.read(StackFile(folder / name, extras))


def test_two_pins_give_the_stack_of_their_day_and_a_lock_that_needs_no_index(project, server):
    first = build(project, OLD)
    assert "Chose Python 3.11, CUDA 12.4, verl 0.4.1, vllm 0.8.5, ray 2.47.1, torch 2.6.0" in first.stderr
    assert "transformers 4.53.0, as of 2025-06-27" in first.stderr
    assert "does not name flash-attn" in first.stderr
    assert locked(project).versions["click"] == "8.2.1"  # 8.3 was out, and breaks that Ray
    assert "ARG BASE=debian:12-slim" in first.stdout
    assert "COPY --from=cuda-toolkit" in first.stdout
    assert manifest(first.stdout)["gpu"]["minimum_driver"] == 525
    text = (path := project / "requirements.rlbake.lock").read_text()
    assert "://" not in text

    path.write_text(text, "utf-8-sig", newline="\r\n")
    (project / "requirements.txt").write_text("# ours\nvllm==0.8.5\nverl==0.4.1", "utf-16")
    server.asked.clear()
    assert build(project).stdout == first.stdout
    assert server.asked == []

    assert "has changed since" in build(project, OLD + "trl\n").stderr
    assert locked(project).versions["trl"] == "0.17.0"

    for damaged in (text[: text.index("packages = ")], text[:-200], "<<<<<<< HEAD\n" + text, ""):
        path.write_text(damaged)
        assert "is damaged" in build(project, code=64).stderr
    assert rlbake("lock", "--stack=requirements.txt", "--upgrade", cwd=project).returncode == 0
    assert locked(project).versions["trl"] == "0.17.0"


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("verl>=0.3\nvllm<0.9\nnumpy==1.26.4", "verl 0.3.0, vllm 0.8.5, ray 2.47.1, torch 2.6.0, transformers 4.51.0"),
        (OLD + "transformers>=4.54", "transformers 4.54.0, as of 2025-07-27"),
        (OLD + "recent==1", "transformers 4.57.0, as of 2026-03-01"),
        (OLD + "torch==2.6.0+cu124", "CUDA 12.4"),
        (OLD + "recent==1; sys_platform == 'win32'", "as of 2025-06-27"),
        (OLD + "transformers>=5", "known to need transformers<5, which the file rules out"),
        ("trl==0.17.0\nsglang==0.4.6", "trl 0.17.0, sglang 0.4.6, ray 2.47.1"),
    ],
    ids=["ranges", "newer-range", "newer-pin", "freeze", "marker", "against-a-rule", "trl-sglang"],
)
def test_what_is_chosen(project, text, chosen):
    assert chosen in build(project, text).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OLD + "einops==3\ntorch==2.10.0", "vllm==0.8.5 and torch==2.10.0 conflict in requirements.txt."),
        (OLD + "numpy==2.2.0", "verl==0.4.1 and numpy==2.2.0 conflict in requirements.txt."),
        ("verl==0.4.7\nvllm==0.8.5", "verl==0.4.7 in requirements.txt cannot be installed."),
        (OLD + "torch==2.6.0+cu126", "only for CUDA 12.4"),
        ("torch==1.13.0", "not built for CUDA 12"),
        ("numpy==1.26.4", "Nothing in requirements.txt needs torch"),
        (OLD + "flash-attn==2.8.3", "no build of flash-attn==2.8.3 for Python 3.11, torch 2.6.0 and CUDA 12.4"),
        (OLD + "flash-attn @ git+http://127.0.0.1:9/flash-attention", "hours to compile"),
        (OLD + "http://127.0.0.1:9/" + stacks.FLASH_ATTN.replace("torch2.6", "torch2.4"), "does not fit"),
    ],
    ids=["torch", "numpy", "no-release", "other-cuda", "no-cuda", "no-torch", "no-wheel", "source", "wrong-wheel"],
)
def test_a_stack_that_cannot_be_built_is_refused_and_gets_no_lock(project, text, cause):
    assert cause in build(project, text, code=64).stderr
    assert locked(project) is None


@pytest.mark.parametrize("line", ["flash_attn", "{url}/releases/v2.7.4.post1/" + stacks.FLASH_ATTN])
def test_flash_attn_is_its_makers_wheel_held_to_its_hash(project, server, monkeypatch, line):
    done = build(project, OLD + line.format(url=server.url))
    assert (
        locked(project).flash_attn_wheel
        == f"{stacks.FLASH_ATTN} --hash=sha256:{hashlib.sha256(b'kernels').hexdigest()}"
    )
    assert f"/wheels/{stacks.FLASH_ATTN}" in done.stdout
    assert "flash_attn_2_cuda" in manifest(done.stdout)["imports"]
    assert "einops" in locked(project).versions
    path = project / "requirements.rlbake.lock"
    path.write_text(path.read_text().replace(hashlib.sha256(b"kernels").hexdigest(), "0" * 64))
    assert "does not have the locked hash" in build(project, code=1).stderr


def test_cuda_13_has_nvcc_from_wheels_and_flash_attn_from_conda_forge(project):
    done = build(project, "vllm==0.16.0\nflash-attn>=2.8")
    assert locked(project).versions["flash-attn"] == "2.8.1"
    assert locked(project).versions["nvidia-cuda-nvcc"] == "13.0.1"
    assert "conda-extensions.lock" in done.stdout
    assert "ARG BASE=debian:13-slim" in done.stdout


def test_a_wheel_of_the_users_takes_flash_attns_place_and_chooses_the_python(project):
    (wheel := project / stacks.FLASH_ATTN.replace("cp311", "cp312")).write_text("")
    done = build(project, OLD + "flash-attn==2.8.3", "--flash-attn", wheel)
    assert locked(project).python == "3.12"
    assert "flash-attn" in manifest(done.stdout)["packages"]


def test_the_password_of_an_index_reaches_only_the_builds_secrets(project, server, tmp_path):
    index = server.url.replace("//", f"//me:{stacks.PASSWORD}@") + "/private"
    done = build(project, f"--extra-index-url {index}\n{OLD}mine==1", "--src=.")
    assert locked(project).versions["mine"] == "1"
    assert locked(project).versions["transformers"] == "4.53.0"  # that index gives no dates, and PyPI still does
    prepared = stack.prepare(StackFile(project / "requirements.txt"), None)
    assert prepared.target.stack.indexes["UV_EXTRA_INDEX_URL"] == index
    extras = Extras(src=project, configs=prepared.private)
    context.stage(prepared.target, extras, tmp_path / "context")
    context.stage_code(extras, tmp_path / "context/code")
    assert (tmp_path / "context/code/requirements.rlbake.lock").exists()
    assert run("grep", "-rl", stacks.PASSWORD, tmp_path / "context").stdout == ""
    failed = build(project, f"--extra-index-url {index}\n{OLD}mine==2", code=64)
    assert stacks.PASSWORD not in done.stdout + done.stderr + failed.stderr


def test_urls_stay_in_the_file_and_are_held_to_a_commit_or_a_hash(project, server):
    source, served = project / "source", server.folder / "tool.git"
    stacks.write_project(source, "tool", ["einops"])
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "One"], ["clone", "--bare", ".", served]):
        run("git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words, cwd=source, check=True)
    run("git", "update-server-info", cwd=served, check=True)
    commit = run("git", "rev-parse", "HEAD", cwd=source).stdout.strip()
    wheel = "files/loose-1-py3-none-any.whl"
    done = build(project, f"{OLD}git+{server.url}/tool.git@main\n{server.url}/{wheel}")
    assert f"tool @ git+{server.url}/tool.git@{commit}" in done.stdout
    assert f"{wheel}#sha256={hashlib.sha256((server.folder / wheel).read_bytes()).hexdigest()}" in done.stdout
    assert locked(project).versions["tool"] == "1"
    assert "einops" in locked(project).versions
    assert "://" not in (project / "requirements.rlbake.lock").read_text()


@pytest.mark.parametrize(("place", "line"), [(".", "-e ."), ("third_party/verl", "")])
def test_a_projects_own_verl_dates_the_stack_and_is_installed(project, place, line):
    stacks.write_verl(project / place)
    stacks.write_project(project / place, "verl", ["orjson", "transformers", "flash-attn"])
    done = build(project, f"vllm<=0.8.5\n{line}")
    assert "transformers 4.51.0, as of 2025-04-28" in done.stderr
    assert "verl" not in locked(project).versions
    assert "--reinstall-package verl /verl" in done.stdout
    assert manifest(done.stdout)["trainer"] == "verl"
    assert "verl.trainer" not in done.stdout.partition("# Your verl")[0]


def test_init_finds_the_stack_and_every_command_then_finds_its_image(project):
    stacks.write_verl(project / "verl")
    stacks.write_project(project / "verl", "verl")
    (project / "requirements.txt").write_text("pre-commit")
    (project / "requirements-gpu.txt").write_text("vllm==0.8.5")
    assert rlbake("init", cwd=project).returncode == 0
    settings = re.findall(r"(?m)^\w.*", (project / "rlbake.toml").read_text())
    assert settings == ['stack = "requirements-gpu.txt"', 'src = "."', 'verl = "verl"']
    assert rlbake("lock", cwd=project).returncode == 0
    done = rlbake("build", "--dry-run", cwd=project)
    assert "Using requirements-gpu.rlbake.lock" in done.stderr
    assert 'title="rlbake-stack-my-project-gpu"' in done.stdout
    submitted = rlbake("submit", "kubernetes", "--dry-run", "--no-check", "--", "true", cwd=project)
    assert "rlbake-stack-my-project-gpu:latest" in submitted.stdout + submitted.stderr
    assert "images/cuda/" in rlbake("build", "cuda", "--dry-run", cwd=project).stdout
    assert "Both a target and a stack" in build(project, OLD, "cuda", code=64).stderr


def test_a_requirements_file_as_people_write_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    stacks.write_project(tmp_path, "mine")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/base.txt").write_text("-c limits.txt\nray[default] >= 2.10  # why\n", "utf-16", newline="\r\n")
    (tmp_path / "more/limits.txt").write_text("numpy<2")
    lines = [
        "\ufeff--extra-index-url=https://me:${TOKEN}@index.example/simple",
        "-rmore/base.txt",
        "-e .[gpu]",
        "# a comment that ends in \\",
        "vllm==0.8.5 ; sys_platform == 'linux' \\\n    --hash=sha256:00 \\\n    --hash=sha256:11",
        "-e git+https://git.example/tool.git@v1#egg=tool",
        "flash-attn --no-build-isolation",
        "--prefer-binary",
    ]
    project = read(tmp_path, "\n".join(lines))
    assert [re.sub(r" *@ ", " @ ", str(each)) for each in project.requirements] == [
        "ray[default]>=2.10",
        'vllm==0.8.5; sys_platform == "linux"',
        "tool @ git+https://git.example/tool.git@v1",
        "flash-attn",
    ]
    assert [*map(str, project.constraints)] == ["numpy<2"]
    assert [(folder.path, folder.extras) for folder in project.folders] == [(tmp_path, ("gpu",))]
    assert project.extra_indexes == ["https://me:t0ken@index.example/simple"]
    assert project.private == []


PYPROJECT = """
[project]
name = "Mine"
requires-python = ">=3.12"
dependencies = ["verl==0.4.1"]
optional-dependencies = { vllm = ["vllm==0.8.5"], sglang = ["sglang"], tools = ["tool"], all = ["mine[vllm,tools]"] }
[tool.uv]
override-dependencies = ["numpy==2.2.0"]
sources = { tool = { git = "https://git.example/tool", tag = "v1" }, torch = { index = "cpu", extra = "sglang" } }
index = [{ name = "cpu", url = "http://127.0.0.1:9/cpu", explicit = true }]
"""


def test_a_pyproject_gives_its_extras_its_python_and_uvs_settings(project):
    wanted = read(project, PYPROJECT, "pyproject.toml", ("all",))
    assert [each.url or str(each) for each in wanted.requirements] == [
        "verl==0.4.1",
        "git+https://git.example/tool@v1",
        "vllm==0.8.5",
    ]
    assert wanted.extra_indexes == []
    assert read(project, PYPROJECT, "pyproject.toml", ("sglang",)).extra_indexes == ["http://127.0.0.1:9/cpu"]
    assert "Choose from its extras, vllm, sglang" in build(project, name="pyproject.toml", code=64).stderr
    assert "Python 3.12" in build(project, name="pyproject.toml[vllm]").stderr
    assert lock.read(project / "pyproject-vllm.rlbake.lock").versions["numpy"] == "2.2.0"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("r.txt", "", "lists no dependencies"),
        ("r.txt", "\nvllm=0.8.5=pypi_0", "r.txt, line 2 is not a requirement"),
        ("r.txt", "-r r.txt", "includes itself"),
        ("r.txt", "-r other.txt", "Cannot read"),
        ("r.txt", "numpy @ file:///croot/numpy/work", "not a folder with pyproject.toml"),
        ("r.txt", "git+https://me:hunter22@git.example/tool", "contains credentials"),
        ("r.txt", "-i https://${NO_SUCH_VARIABLE}@index.example", "which is not set"),
        ("r.txt", "-e git+ssh://git@git.example/tool#egg=tool", "needs ssh"),
        ("r.txt", "--no-index", "does not support"),
        ("environment.yml", "dependencies: []", "cannot be read as a stack"),
        ("pyproject.toml", "[tool.poetry.dependencies]\nvllm = '*'", "poetry export"),
        ("pyproject.toml", "[project]\ndependencies = 'vllm'", "has mistakes"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, text, cause):
    with pytest.raises(BadInputError, match=cause) as raised:
        read(tmp_path, text, name)
    assert "hunter22" not in str(raised.value)


def test_a_bare_copy_of_verl_needs_its_release_named(tmp_path):
    stacks.write_verl(tmp_path)
    with pytest.raises(BadInputError, match="Add the release that it was copied from"):
        read(tmp_path, "vllm")
    assert read(tmp_path, OLD).verl is None
