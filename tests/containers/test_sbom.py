"""`push --sbom` with the real syft, oras and cosign, and a real registry."""

import json
import re
from pathlib import Path

import pytest

from rlbake.image import conda
from rlbake.paths import tool_cache
from rlbake.registry import tools
from support import guides
from support.images import build
from support.programs import rlbake, run
from support.registry import PASSWORD, as_ecr, pushed, small_image

pytestmark = [pytest.mark.docker, pytest.mark.long]

LOADER = Path("/lib64/ld-linux-x86-64.so.2")
FILES = {
    "etc/os-release": b'ID=debian\nVERSION_ID="13"\n',
    "var/lib/dpkg/status": b"Package: libc6\nStatus: install ok installed\nArchitecture: amd64\nVersion: 2.41-12\n",
    "venv/site-packages/torch-2.8.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: torch\nVersion: 2.8.0\n",
    "conda/conda-meta/zstd-1.5.7-h0_0.json": b'{"name": "zstd", "version": "1.5.7"}',
    "code/requirements.txt": b"not-installed==1.0\n",
}


@pytest.fixture
def registry(tmp_path, moto, monkeypatch):
    with as_ecr(tmp_path, monkeypatch, "localhost") as front:  # the one name at which oras expects no TLS
        yield front


def foreign_image():
    return small_image(files={**FILES, str(LOADER): LOADER.read_bytes()})


def tags_put(registry):
    names = [path.rpartition("/")[2] for method, path in registry.seen if method == "PUT" and "/manifests/" in path]
    return {name for name in names if not name.startswith("sha256:")}


def log_in(registry):
    assert run("docker", "login", "-u", "AWS", "--password-stdin", registry.host, input=PASSWORD).returncode == 0


def test_the_guide_reads_it_back_and_signs_it(slim, registry, tag, tmp_path, monkeypatch):
    build("slim", "--tag", tag, "--pip", "iniconfig==2.1.0")
    monkeypatch.delenv("RLBAKE_ECR_REGISTRY")
    log_in(registry)
    if not (cosign := tool_cache() / "cosign/bin/cosign").exists():
        conda.install_on_host("cosign 3.*", cosign.parents[1])
    folders = [str(program.parent) for program in (cosign, tools.program("oras"), tools.program("syft"))]
    script = " && ".join([f"PATH={':'.join(folders)}:$PATH", *guides.shown_for("sbom")])
    offline = {"HTTPS_PROXY": f"http://{registry.host}", "SYFT_CHECK_FOR_APP_UPDATE": "false", "COSIGN_PASSWORD": ""}
    done = guides.follow(script.replace("cuda", tag).replace("ghcr.io", registry.host), tmp_path, offline)
    assert re.search(r"(?m)^iniconfig +2\.1\.0 +python", done.stdout)
    assert re.search(r"(?m)^libc6 +\S+ +deb", done.stdout)
    assert re.search(r"(?m)^libsqlite +\S+ +conda", done.stdout)
    assert done.stderr.count("The signatures were verified against the specified public key") == 2


def test_a_dry_run_prints_what_any_image_has_installed_and_calls_nobody(registry, moto, tmp_path):
    (tmp_path / "rlbake.toml").write_text("[push]\nsbom = true\n")
    done = rlbake("push", foreign_image(), "--dry-run", cwd=tmp_path)
    assert {each["name"] for each in json.loads(done.stdout)["components"]} == {"debian", "libc6", "torch", "zstd"}
    assert registry.seen + moto.seen == []


def test_without_the_referrers_api_a_tag_lists_it_and_a_second_push_adds_none(registry, tmp_path):
    first = pushed(image := foreign_image(), "--sbom")
    assert tags_put(registry) == {"v1", first["digest"].replace(":", "-")}
    assert pushed(image, "--sbom")["sbom"] == first["sbom"]
    assert not (tmp_path / "docker").exists()


def test_with_the_referrers_api_it_needs_no_tag(registry):
    registry.added_headers = [("OCI-Subject", "sha256:0")]  # by which a registry says that it has listed a referrer
    done = pushed(foreign_image(), "--sbom")
    assert tags_put(registry) == {"v1"}
    log_in(registry)
    manifest = json.loads(run(tools.program("oras"), "manifest", "fetch", done["sbom"]).stdout)
    assert manifest["subject"]["digest"] == done["digest"]


@pytest.mark.parametrize(
    ("status", "code", "message", "words"),
    [
        (403, "DENIED", "User: someone is not authorized to perform: ecr:PutImage", "AWS denied ecr:PutImage."),
        (400, "MANIFEST_INVALID", "manifest invalid", "takes OCI artifacts"),
    ],
)
def test_a_failure_to_attach_says_that_the_image_was_pushed(registry, status, code, message, words):
    refusal = (status, {"errors": [{"code": code, "message": message}]})
    registry.intercept = lambda request: request.command == "PUT" and "/manifests/sha256:" in request.path and refusal
    done = rlbake("push", foreign_image(), "--sbom")
    assert done.returncode == 1
    assert f"The image was pushed as {registry.host}/rlbake-push-test@sha256:" in done.stderr
    assert words in done.stderr
    assert PASSWORD not in done.stdout + done.stderr
