import pytest

from rlbake.image import context
from rlbake.image.extras import Extras
from rlbake.image.extras.sources import select
from rlbake.image.staged import CODE


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def staged(folder, src):
    context.stage_code(Extras(src=src), folder / CODE)
    return folder


def test_credentials_stay_out_even_when_dockerignore_asks_for_them(tmp_path):
    tree(tmp_path, "train.py", ".git/config", ".env", "deep/.env.prod", "deep/.aws/credentials", ".venv/bin/python")
    tree(tmp_path, "PROD.ENV", "rlbake.toml", "deep/pip.conf", "runs/demo/report.json")
    (tmp_path / "deploy").write_text("-----BEGIN OPENSSH " + "PRIVATE KEY-----\nb3Blbg\n")
    (tmp_path / ".dockerignore").write_text("!.env\n!.git/config\n")
    assert select(tmp_path).paths == [".dockerignore", "deep", "train.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_dockerignore_is_honoured_however_it_was_saved(tmp_path, encoding):
    tree(tmp_path, "train.py", "data/big.bin", "a.log", "keep.log")
    (tmp_path / ".dockerignore").write_text("data \r\n# logs\r\n*.log\r\n!keep.log\r\n", encoding, newline="")
    assert select(tmp_path).paths == [".dockerignore", "keep.log", "train.py"]


def test_the_hash_follows_content_and_base_but_not_the_umask(tmp_path):
    src = tree(tmp_path / "src", "train.py")
    first = context.digest(staged(tmp_path / "1", src), "base")
    (src / "train.py").chmod(0o600)
    assert context.digest(staged(tmp_path / "2", src), "base") == first
    assert context.digest(tmp_path / "2", "another base") != first
    (src / "train.py").write_text("edited")
    assert context.digest(staged(tmp_path / "3", src), "base") != first


def test_a_link_is_copied_as_a_link_so_that_nothing_outside_comes_in(tmp_path):
    src = tree(tmp_path / "src", "train.py")
    (src / "keys").symlink_to(tree(tmp_path / "private", "key"))
    assert (staged(tmp_path / "context", src) / CODE / "keys").is_symlink()
    assert select(src).stray_links == ["keys"]


def test_dockerignore_minds_case_and_can_keep_a_file_in_an_ignored_folder(tmp_path):
    tree(tmp_path, "Data/loader.py", "data/big.bin", "data/small/keep.json")
    (tmp_path / ".dockerignore").write_text("/data/\n!data/small/keep.json\n.dockerignore")
    assert select(tmp_path).paths == ["Data", "Data/loader.py", "data/small/keep.json"]


def test_a_model_that_is_baked_is_not_copied_again_with_the_code(tmp_path):
    tree(tmp_path, "train.py", "my model/config.json")
    assert select(tmp_path, [tmp_path / "my model", tmp_path]).paths == ["train.py"]


def test_shell_scripts_from_windows_are_named(tmp_path, capsys):
    src = tree(tmp_path / "src", "unix.sh")
    for name in ("vars.sh", "launch", "train.py"):
        (src / name).write_bytes(b"#!/bin/sh\r\n" if name == "launch" else b"N=2\r\n")
    staged(tmp_path / "context", src)
    assert "UTF-16: launch, vars.sh." in " ".join(capsys.readouterr().err.split())
