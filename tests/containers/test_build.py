import json
import secrets
import shutil
import sys

import pytest

from rlbake import daemon
from rlbake.image import build as builds
from rlbake.image import locks, targets, top_layers
from rlbake.image.extras import Extras
from support import hub
from support.cluster import docker
from support.images import build, config, found_in, inside
from support.programs import ROOT, rlbake, run, write_program

pytestmark = pytest.mark.docker

# Each one's mode and owner, and the hashes of rlboot's. BuildKit leaves some of its mount points, so those are skipped.
EVERY_FILE = r"""
    find / -xdev -regextype egrep -regex '/(passed|locks|scripts|entrypoint|.*__pycache__)' -prune -o \
        -printf '%M %U %p\n' -type f -regex '/opt/rlbake/.*|.*/(rlbake[.]|ray_bootstrap)[^/]*' \
        -exec sha256sum {} +
"""


@pytest.mark.parametrize("flags", [[], pytest.param(["--no-cache"], marks=pytest.mark.long)], ids=["cached", "cold"])
def test_a_private_index_and_a_private_model_are_reached_and_leave_no_trace(slim, tag, index, tmp_path, flags):
    (src := tmp_path / "my code").mkdir()
    (src / "main.py").write_text("import private")
    (src / ".env").write_text(index.secrets[0])
    token, model = f"hf_{secrets.token_hex(12)}", f"org/{secrets.token_hex(4)}"
    package = index.publish({"private.py": "print('from the private index')"})
    files = {"config.json": b"{}", "model.safetensors": b"from the private hub", "pytorch_model.bin": b"twice"}
    with hub.serving(files, tmp_path / "hf", token) as server:
        extras = ["--pip", package, "--src", src, "--model", model]
        done = build(
            "slim", "--tag", tag, *extras, "--verbose", *flags, env=index.env | server.env | {"HF_TOKEN": token}
        )
    assert done.stdout == f"{tag}\n"
    assert server.downloads == ["config.json", "model.safetensors"]
    assert not [secret for secret in (token, index.secrets[0]) if secret in done.stderr]
    used = inside(tag, 'python main.py && ls -A "$RLBAKE_MODELS" && cat /models/*/*/model.*', "--user=4242")
    assert used.splitlines() == ["from the private index", "config.json", "model.safetensors", "from the private hub"]
    assert config(tag)["Labels"][f"rlbake.model.{model}"] == hub.COMMIT
    planted = {"from the private index", "from the private hub"}
    assert found_in(tag, [*index.secrets, token, server.env["HF_ENDPOINT"], *planted]) == planted


@pytest.mark.parametrize(
    ("files", "requires", "words"),
    [({}, ["ray<2.50"], "No solution found"), ({"ray/__init__.py": ""}, [], "This install changed ray")],
)
def test_a_package_cannot_replace_or_overwrite_the_stack(slim, tag, index, files, requires, words):
    done = rlbake("build", "slim", "--tag", tag, "--pip", index.publish(files, requires), env=index.env)
    assert done.returncode == 1, done.stderr
    assert words in done.stderr


def test_a_failed_build_shows_its_step_and_error_and_gets_no_tag(slim, tag):
    done = rlbake("build", "slim", "--tag", tag, "--pip", "six<1,>2")
    assert done.returncode == 1
    assert "failed at: RUN uv-install" in done.stderr
    assert "No solution found" in done.stderr
    assert run("docker", "inspect", tag).returncode != 0


def test_an_install_that_breaks_an_import_gets_no_tag(slim, tag):
    done = rlbake("build", "slim", "--tag", tag, "--pip", "protobuf==3.19.6", "--pip", "msgpack==0.6.2")
    assert done.returncode == 1
    assert "python3 /imports.py" in done.stderr
    assert run("docker", "inspect", tag).returncode != 0


def test_the_image_holds_the_locked_versions_and_is_tagged_with_its_inputs(slim):
    info = json.loads(docker("run", "--rm", "--network=none", slim, "rlboot", "info", "--json"))
    assert info["versions"] == locks.headline_versions(targets.find("slim"))
    labels = config(slim)["Labels"]
    assert labels["org.opencontainers.image.version"] == labels["rlbake.inputs"] == info["inputs"]
    assert {name: labels[f"rlbake.version.{name}"] for name in info["versions"]} == info["versions"]
    assert docker("inspect", "--format={{.Id}}", f"rlbake-slim:{info['inputs']}") == docker(
        "inspect", "--format={{.Id}}", slim
    )


def test_rlboot_and_code_give_the_same_image_by_either_way_in_and_an_edit_adds_one_layer(
    slim, tag, tmp_path, monkeypatch
):
    write_program(tmp_path / "deep/run.sh", "#!/bin/sh\necho ran")
    (tmp_path / "link").symlink_to("deep/run.sh")
    (tmp_path / "é .txt").write_text(secrets.token_hex(8))
    client, seen = daemon.connect(), []
    for is_loaded in (True, False):
        monkeypatch.setattr(top_layers, "is_worthwhile", lambda _client, answer=is_loaded: answer)
        built = builds.build(targets.find("slim"), Extras(src=tmp_path), builds.Options([tag]))
        image = client.images.get(tag)
        settings = {key: image.attrs["Config"][key] for key in ("Env", "Labels", "Entrypoint", "WorkingDir", "User")}
        code, _rlboot, *below = (step["Size"] for step in image.history() if step["Size"])
        files = {*inside(tag, f"./link; {EVERY_FILE}").splitlines()}
        assert any(line.endswith("  /opt/rlbake/bin/rlboot") for line in files)
        for_a_user = inside(
            tag, "./link; find /opt/ml/code /opt -maxdepth 2 -printf '%M %U %p\n' | sort", "--user=4242"
        )
        assert for_a_user.startswith("ran\n")
        seen.append((built.tags, settings, for_a_user, files, below))
        assert code < 1000  # the two ways differ in whether Docker counts a link's bytes
        assert image.attrs["RootFS"]["Layers"][:-2] == client.images.get(slim).attrs["RootFS"]["Layers"][:-1]
        (tmp_path / "edit").touch()
        edited = builds.build(targets.find("slim"), Extras(src=tmp_path), builds.Options([f"{tag}-edited"]))
        assert client.images.get(edited.tags[0]).attrs["RootFS"]["Layers"][:-1] == image.attrs["RootFS"]["Layers"][:-1]
        (tmp_path / "edit").unlink()
        docker("rmi", *edited.tags)
        docker("rmi", *built.tags)
    for loaded, exported in zip(*seen, strict=True):
        assert loaded == exported


def test_a_recipes_help_needs_no_cluster(slim):
    for recipe in ("grpo.sh", "ppo.sh", "trl-grpo.sh"):
        text = docker("run", "--rm", "--network=none", "--env=RLBOOT_NODES=2", slim, recipe, "--help")
        assert f" {recipe} " in text.partition("Example:")[2]


@pytest.mark.long
def test_a_host_without_buildx_fetches_it(slim, tag, tmp_path):
    answers = 'case $1 in buildx) exit 1 ;; --version) echo "Docker version 28.0.0"; exit ;; esac'
    write_program(tmp_path / "docker", f'#!/bin/sh\n{answers}\nexec {shutil.which("docker")} "$@"\n')
    done = rlbake(
        "build",
        "slim",
        "--tag",
        tag,
        "--no-cache",
        env={"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)},
        timeout=1200,
    )
    assert done.returncode == 0, done.stderr
    assert f"with `{tmp_path}/rlbake/buildx/bin/docker-buildx`" in done.stderr


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_rlbake_works_away_from_the_checkout(slim, tmp_path, source):
    def succeeds(*command):
        done = run(*command, cwd=tmp_path, timeout=1200)
        assert done.returncode == 0, done.stderr
        return done.stdout

    succeeds(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        succeeds("venv/bin/pip", "wheel", "--no-deps", ROOT)
    succeeds("venv/bin/pip", "install", *tmp_path.glob("*.whl"), *([f"git+file://{ROOT}"] if source == "git" else []))
    assert succeeds("venv/bin/rlboot", "discover", "--json").startswith('{"platform": "single"')
    succeeds("venv/bin/rlbake", "build", "slim")
    job = ["python", "-c", "import ray; ray.init(); print(len(ray.nodes()), 'nodes')"]
    assert succeeds("venv/bin/rlbake", "run", "slim", "--nodes=3", "--offline", "--", *job) == "node-0 | 3 nodes\n"
