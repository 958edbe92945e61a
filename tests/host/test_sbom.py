import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rlbake.registry import oras, tools
from rlbake.registry.ecr import Ecr
from rlbake.registry.names import Name
from rlbake.registry.sbom import attach, document
from rlbake.registry.sbom.scan import Scan
from support.programs import ROOT, write_program

PUSHED = Name("127.0.0.1:5000", "grpo", "v1", "sha256:" + "a" * 64)
HASH = "b" * 64
FIRST_RELEASE = {"rlbake.version.python": "3.11.17"}
EXTENSIONS = {"conda-extensions.lock": f"linux-64/flash-attn-2.8.3-py311_3.conda --hash=sha256:{HASH}\n"}
DAEMON = {"InsecureRegistryCIDRs": ["127.0.0.0/8"], "IndexConfigs": {"192.0.2.1:5000": {"Secure": False}}}


def composed(locks=None, labels=None, found=(), **syfts):
    scan = Scan({"metadata": {}, "components": [*found], **syfts}, locks or {})
    return document.compose(scan, PUSHED, labels or {}, datetime(2026, 1, 2, tzinfo=UTC))


def conda(*arguments, **named):
    components = json.loads(composed(*arguments, **named).text)["components"]
    return {each["name"]: each for each in components if "purl" in each}


def test_a_conda_package_comes_from_the_images_own_lock():
    lock = f"# A comment\nlinux-64/ld_impl_linux-64-2.46-h1_1.tar.bz2 --hash=sha256:{HASH}\n"
    (package,) = conda({"conda.lock": lock}, FIRST_RELEASE).values()
    purl = "pkg:conda/ld_impl_linux-64@2.46?build=h1_1&channel=conda-forge&subdir=linux-64&type=tar.bz2"
    assert package["purl"] == purl
    assert package["hashes"] == [{"alg": "SHA-256", "content": HASH}]


def test_every_line_of_a_real_lock_is_read():
    locks = {name: (ROOT / "images/cuda" / name).read_text() for name in ("conda.lock", "cuda-compat.lock")}
    assert len(conda(locks)) == "".join(locks.values()).count("--hash")


@pytest.mark.parametrize("gpu", [{}, {"rlbake.gpu": "nvidia"}])
def test_an_image_of_the_first_release_gets_that_releases_packages(gpu):
    packages = conda(labels=FIRST_RELEASE | gpu)
    assert "assumed" in packages["openssl"]["properties"][0]["value"]
    assert ("cuda-compat-impl" in packages) == bool(gpu)


def test_nothing_is_assumed_of_another_python(capsys):
    assert conda(labels={"rlbake.version.python": "3.12.1"}) == {}
    assert "warning" in capsys.readouterr().err


@pytest.mark.parametrize(("installed", "listed"), [("2.8.3", ["flash-attn"]), ("2.9.0", [])])
def test_an_extension_is_listed_unless_it_was_replaced(installed, listed):
    assert [*conda(EXTENSIONS, found=[{"type": "library", "name": "flash_attn", "version": installed}])] == listed


def test_it_names_the_digest_and_keeps_nothing_that_differs_between_scans():
    first = composed(serialNumber="1", metadata={"timestamp": "now"})
    assert first == composed(serialNumber="2", metadata={"timestamp": "later"})
    assert json.loads(first.text)["metadata"]["component"]["version"] == PUSHED.digest


@pytest.mark.parametrize(("host", "may"), [("127.0.0.1:1", True), ("192.0.2.1:5000", True), ("192.0.2.2", False)])
def test_tls_is_given_up_only_where_docker_would(host, may):
    assert (["--plain-http"] in oras.connections(host, DAEMON)) == may


def test_the_password_reaches_oras_only_on_its_stdin(tmp_path, monkeypatch):
    script = f'#!/bin/sh\n(echo "$@"; env) >{tmp_path}/visible; cat >{tmp_path}/stdin; touch manifest.json'
    monkeypatch.setattr(tools, "program", lambda name: write_program(tmp_path / name, script))
    monkeypatch.setattr(Ecr, "at", lambda _: SimpleNamespace(login=lambda: {"username": "AWS", "password": "hunter2"}))
    attach.attach(SimpleNamespace(info=dict), composed(), PUSHED)
    assert (tmp_path / "stdin").read_text() == "hunter2"
    assert "hunter2" not in (tmp_path / "visible").read_text()
