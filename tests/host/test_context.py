import pytest

from rlbake.image import context, targets
from rlbake.image.extras import Extras, checkout, models
from rlbake.image.extras.sources import select
from rlbake.image.staged import CODE
from support.programs import run

TOKEN = "hf_" + "Fake0" * 7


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


def warned(tmp_path, capsys):
    staged(tmp_path / "context", tmp_path / "src")
    return " ".join(capsys.readouterr().err.split())


def test_further_homes_of_credentials_stay_out_and_their_neighbours_do_not(tmp_path):
    tree(tmp_path, ".env-prod", ".env_local", ".env~", "rlbake.toml.bak", ".rlbake.toml.swp", ".netrc.old", ".s3cfg")
    tree(tmp_path, ".config/gcloud/db", "deep/.config/gh/hosts.yml", ".azure/a", ".yt/token", ".boto", ".pgpass")
    kept = [".config/ruff/ruff.toml", ".environment", "chat_history", "env.py", "gh/client.py"]
    tree(tmp_path, ".condarc", ".bash_history", *kept)
    assert [name for name in select(tmp_path).paths if (tmp_path / name).is_file()] == kept


def test_the_config_in_use_stays_out_under_any_name(tmp_path):
    kept = ["other/prod.toml", "preprod.toml", "prod.py"]
    tree(tmp_path, "real.cfg", "prod.toml.bak", "prod.toml~", "prod copy.toml", "real.cfg.1", *kept)
    (tmp_path / "prod.toml").symlink_to("real.cfg")
    (tmp_path / "other/twin").write_text("real.cfg")
    assert select(tmp_path, configs=[tmp_path / "prod.toml"]).paths == ["other", *kept]


def test_an_empty_config_with_a_bare_name_takes_no_code_with_it(tmp_path):
    tree(tmp_path, "train.py", "train_2.sh", "train.bak")
    for name in ("train", "__init__.py"):
        (tmp_path / name).touch()
    assert select(tmp_path, configs=[tmp_path / "train"]).paths == ["__init__.py", "train.py", "train_2.sh"]


def test_the_config_stays_out_of_a_model_and_of_verl(tmp_path):
    both = tree(tmp_path / "both", "config.json", "model.safetensors", "prod.toml", "setup.py", "verl/__init__.py")
    (both / "login").symlink_to(tree(tmp_path, ".netrc") / ".netrc")
    extras = Extras(models=(models.parse(str(both)),), verl=checkout.parse(str(both)), configs=(both / "prod.toml",))
    context.stage(targets.find("cuda"), extras, tmp_path / "context")
    contents = [
        path.read_text() for path in (tmp_path / "context/user").rglob("*") if path.is_file() and not path.is_symlink()
    ]
    assert contents.count("config.json") == 2
    assert not {"prod.toml", ".netrc"} & {*contents}


def test_a_file_with_a_token_is_named_and_not_quoted(tmp_path, capsys):
    src = tree(tmp_path / "src", "train.py")
    (src / "a.ipynb").write_text("x " * 100_000 + TOKEN)
    (src / "b.ps1").write_text(f"$t = '{TOKEN}'", "utf-16")
    (src / "c.sh").write_text("export WANDB_API_KEY=" + "fa4e" * 10)
    (src / "d.yaml").write_text("db: postgres://me:hunter2@host/db")
    (src / "e.py").write_text('api_key = os.environ["KEY"]\nhf_tokenizer = f"https://{user}:{password}@host"')
    said = warned(tmp_path, capsys)
    assert "a password: a.ipynb, b.ps1, c.sh, d.yaml. " in said
    assert TOKEN not in said


@pytest.mark.parametrize("repository", ["src", ".", None])
def test_what_git_ignores_is_named_if_it_is_copied(tmp_path, capsys, repository):
    src = tree(tmp_path / "src", "train.py", "conf/a.yaml", "conf/secrets.yaml", "é.log", "skipped.log")
    tree(src, *(f"wandb/{number}" for number in range(9)))
    (src / ".gitignore").write_text("secrets.yaml\n*.log\nwandb/\n")
    (src / ".dockerignore").write_text("skipped.log")
    if repository:
        run("git", "init", tmp_path / repository)
    assert "into the image: conf/secrets.yaml, wandb/, é.log. " in warned(tmp_path, capsys)
