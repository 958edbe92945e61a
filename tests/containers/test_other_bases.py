"""`adopt`, `--base`, and the additions for real hosts."""

import hashlib
import http.server
import shutil
import tarfile
from functools import partial

import pytest

from rlbake.image import targets
from support import packages, stand_ins
from support.images import build, config, failures, inside, smoke
from support.programs import ROOT, rlbake, run, write_program

pytestmark = pytest.mark.docker

WHO_AND_HOW_MANY = (
    "import os, ray, sys; ray.init(); print(os.getuid(), os.environ['MINE'], sys.prefix, len(ray.nodes()))"
)
# It does to the file system what AWS's installer is documented to do.
EFA_INSTALLER = """#!/bin/sh
set -e
mkdir -p /opt/amazon/ofi-nccl/lib
echo "$@" >/opt/amazon/options
gcc -shared -Wl,--no-as-needed -xc /dev/null -l:libhwloc.so.15 -o /opt/amazon/ofi-nccl/lib/libnccl-net.so
"""


@pytest.fixture(scope="module")
def users_image(tmp_path_factory):
    return stand_ins.users_image(tmp_path_factory.mktemp("users"))


def on_two_nodes(image, out):
    done = rlbake("run", image, "--nodes=2", "--offline", "--out", out, "--", "python3", "-c", WHO_AND_HOW_MANY)
    assert done.returncode == 0, done.stderr[-8000:]
    assert (out / "report.json").exists()
    return done.stdout


def test_an_image_with_no_ray_cannot_be_adopted(slim, tag):
    done = rlbake("adopt", stand_ins.debian(), "--tag", tag)
    assert done.returncode == 64
    assert "no Ray" in done.stderr
    assert "--base" in done.stderr


@pytest.mark.long
def test_an_adopted_image_keeps_its_user_and_python_and_forms_a_cluster(users_image, tag, tmp_path):
    assert "replaces the entrypoint" in build(users_image, "--tag", tag, command="adopt").stderr
    assert on_two_nodes(tag, tmp_path) == "node-0 | 1234 as it was /usr 2\n"
    assert config(tag)["User"] == "trainer"
    assert config(tag)["WorkingDir"] == "/home/trainer"
    assert failures(smoke(tag, "static")) == {}


@pytest.mark.long
def test_an_adopted_trainer_is_recognised(cuda, tag):
    build(cuda, "--tag", tag, command="adopt")
    done = run("docker", "run", "--rm", "--network=none", "--env=CUDA_VISIBLE_DEVICES=", tag, "grpo.sh")
    assert done.returncode == 65
    assert "Pass NVIDIA GPUs" in done.stderr
    assert inside(tag, "ls /opt/rlbake/rehearsal").split() == ["data", "gpu-model", "model"]


@pytest.mark.long
def test_a_target_builds_on_another_base(users_image, tag, tmp_path):
    build("slim", "--base", users_image, "--tag", tag, "--pip", "ray==2.60.1")
    assert on_two_nodes(tag, tmp_path) == "node-0 | 1234 as it was /opt/python 2\n"
    labels = config(tag)["Labels"]
    assert labels["org.opencontainers.image.base.name"] == users_image
    assert "rlbake.version.ray" not in labels
    assert failures(smoke(tag, "static")) == {}


@pytest.mark.long
def test_efa_is_installed_only_from_the_pinned_archive_beside_the_users_flash_attn(cuda, tag, tmp_path):
    efa, checkout = targets.tools().efa, tmp_path / "checkout"
    archive = tmp_path / f"aws-efa-installer-{efa.version}.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(write_program(tmp_path / "installer", EFA_INSTALLER), "aws-efa-installer/efa_installer.sh")
    modules = {"flash_attn/__init__.py": "", "flash_attn_2_cuda.py": ""}
    flags = ["cuda", "--tag", tag, "--efa", "--flash-attn", packages.wheel(tmp_path, "flash_attn", modules, "2.9+mine")]
    with packages.serving(partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as mirror:
        env = {"RLBAKE_EFA_MIRROR": f"http://127.0.0.1:{mirror.server_port}"}
        assert f"not the pinned {efa.sha256}" in rlbake("build", *flags, env=env, timeout=1200).stderr

        for folder in ("src", "images", "templates", "entrypoint", "scripts"):
            shutil.copytree(ROOT / folder, checkout / folder)
        pins = checkout / "images/tools.toml"
        pins.write_text(pins.read_text().replace(efa.sha256, hashlib.sha256(archive.read_bytes()).hexdigest()))
        build(*flags, env=env | {"PYTHONPATH": str(checkout / "src")})
    found = inside(
        tag, "cat /opt/amazon/options; rlboot info; python -c 'import ctypes; ctypes.CDLL(\"libcudart.so\")'"
    )
    assert "--skip-kmod" in found
    assert "2.9+mine" in found
