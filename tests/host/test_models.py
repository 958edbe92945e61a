import re

import pytest

from rlbake.errors import BadInputError
from rlbake.image import context, targets
from rlbake.image.extras import Extras, models
from support import hub
from support.programs import rlbake

SMALL = {"config.json": b"{}", "model.safetensors": b"weights"}


def folder_with(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return str(root)


def dry_run(server, model, **env):
    return rlbake("build", "--dry-run", "--model", model, env=server.env | env)


def test_one_format_of_weights_is_baked_with_what_transformers_reads(tmp_path):
    wanted = ["additional_chat_templates/tools.jinja", "config.json", "tokenizer.model"]
    wanted += ["model.safetensors.index.json", "model-1-of-1.safetensors"]
    others = ["consolidated.safetensors", "model.fp16.safetensors", "pytorch_model.bin", "pytorch_model.bin.index.json"]
    others += ["onnx/config.json", "original/consolidated.pth", "tf_model.h5", "q4.gguf", ".git/config", "optimizer.pt"]
    others += ["optimizer.safetensors", "prod.env"]
    assert models.parse(folder_with(tmp_path / "a", *wanted, *others)).layers == (tuple(wanted),)
    older = models.parse(folder_with(tmp_path / "b", "config.json", "pytorch_model.bin", "flax_model.msgpack"))
    assert older.layers == (("config.json", "pytorch_model.bin"),)


@pytest.mark.parametrize(("shards", "gigabytes", "layers"), [(4, 4, 5), (6, 1, 3), (40, 4, 20), (163, 4, 12)])
def test_a_large_model_is_split_over_a_bounded_number_of_layers(tmp_path, shards, gigabytes, layers):
    sizes = {f"model-{number:05}.safetensors": gigabytes * 10**9 for number in range(shards)}
    with hub.serving(
        dict.fromkeys(["config.json", "model.safetensors.index.json", *sizes], b"{}"), tmp_path, sizes=sizes
    ) as server:
        dockerfile = dry_run(server, "org/big@v1").stdout
    assert len(re.findall(r"COPY --from=model-\S+ /download /models/org/big\n", dockerfile)) == layers
    assert re.findall(r"model-\d+\.safetensors", dockerfile) == list(sizes)
    assert f'rlbake.model.org/big="{hub.COMMIT}"' in dockerfile


@pytest.mark.parametrize(
    ("how", "model", "words"),
    [
        ({"token": "hf_x"}, "org/private", "needs HF_TOKEN"),
        ({"token": "hf_x", "is_gated": True}, "org/gated", "Accept its terms"),
        ({}, "org/model@v2", "no model org/model@v2"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused_before_the_build(tmp_path, how, model, words):
    with hub.serving(SMALL, tmp_path, **how) as server:
        refused, allowed = dry_run(server, model), dry_run(server, model.removesuffix("@v2"), HF_TOKEN="hf_x")
    assert refused.returncode == 64
    assert allowed.returncode == 0
    assert words in refused.stderr
    assert "hf_x" not in allowed.stdout + allowed.stderr


def test_a_hub_that_does_not_answer_is_said_plainly(tmp_path):
    with hub.serving(SMALL, tmp_path) as server:
        pass
    done = dry_run(server, "org/model")
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "Could not ask the Hugging Face Hub" in done.stderr


def test_a_local_models_links_are_followed_and_its_own_files_stay_as_they_were(tmp_path):
    folder = tmp_path / "my $model"
    folder_with(folder, "config.json")
    (blob := tmp_path / "blob").write_text("weights")
    blob.chmod(0o600)
    (folder / "model.safetensors").symlink_to(blob)
    model = models.parse(f" {folder}/ ")
    context.stage(targets.find("slim"), Extras(models=(model,)), tmp_path / "context")
    (staged,) = tmp_path.glob("context/user/*/model.safetensors")
    assert model.path == "/models/my-model"
    assert not staged.is_symlink()
    assert staged.read_text() == "weights"
    assert staged.stat().st_mode & 0o777 == 0o644
    assert blob.stat().st_mode & 0o777 == 0o600


def test_two_models_cannot_share_a_folder(tmp_path):
    twins = (models.parse(folder_with(tmp_path / parent / "final", *SMALL)) for parent in "ab")
    with pytest.raises(BadInputError, match="/models/final"):
        Extras(models=tuple(twins))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["model.safetensors.index.json"], "needs a config.json, and weights"),
        (["model.safetensors.index.json", "model-00001-of-00003.safetensors"], "only 1 shard"),
        (["pytorch_model.bin"], "git lfs pull"),
    ],
)
def test_a_model_without_all_its_weights_is_refused(tmp_path, names, words):
    for name in ("config.json", *names):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1" if name.endswith(".bin") else "{}")
    with pytest.raises(BadInputError, match=words):
        models.parse(str(tmp_path))


@pytest.mark.parametrize(("shards", "warnings"), [(40, 0), (163, 1)])
def test_a_layer_that_github_would_refuse_gets_a_warning(monkeypatch, shards, warnings):
    notes = []
    monkeypatch.setattr(models, "say", lambda note, _style: notes.append(note))
    sizes = {f"model-{number:05}.safetensors": 4 * 10**9 for number in range(shards)}
    models._layers({"config.json": 2, "model.safetensors.index.json": 2, **sizes}, "org/big")
    assert sum("at most 10 GB" in note for note in notes) == warnings
