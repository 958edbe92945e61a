"""The verl launcher on verl's real source and settings, with a made-up model and data, and no Ray."""

import gc
import json
import os
import pickle
import shutil
from contextlib import nullcontext

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from omegaconf import OmegaConf

from containers.inside.launcher.common import TINY, VALID, VERL, expand, simulate
from rlboot.specs import events
from rltrain.verl import config, plan
from rltrain.verl.checkpoints import keeper
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.nodes import Nodes
from rltrain.verl.run import VerlRun
from rltrain.verl.source import Verl
from support.fake_nodes import FakeNodes

_COMPOSED = {}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The sizes of the image's tiny model and task."""
    folder = tmp_path_factory.mktemp("tiny")
    for name in ("model", "data", "packages"):
        (folder / name).mkdir()
    for name in ("cupy", "flash_attn", "tensorboard", "vllm", "wandb"):  # the rules only look for them
        (folder / f"packages/{name}.py").touch()
    for name in ("core", "bridge"):
        (folder / "packages/megatron").mkdir(exist_ok=True)
        (folder / f"packages/megatron/{name}.py").touch()
    sizes = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    sizes |= {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 259}
    (folder / "model/config.json").write_text(json.dumps(sizes))
    (folder / "model/model.safetensors").touch()
    prompt = [{"role": "user", "content": "8 digits"}]
    row = {"data_source": "rlbake/digits", "prompt": prompt, "reward_model": {"ground_truth": "any"}}
    for split, rows in (("train", 1024), ("test", 8)):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row] * rows), folder / f"data/{split}.parquet")
    return folder


@pytest.fixture(scope="session")
def another_verl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fork") / "verl"
    for part in ("trainer/config", "utils/checkpoint", "model_merger"):
        shutil.copytree(VERL.folder / part, folder / part)
    (folder / "version").mkdir()
    (folder / "version/version").write_text("0.10.0.dev")
    return Verl(folder)


@pytest.fixture(autouse=True)
def _isolated(tiny, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "RLBOOT_", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tiny / "packages")


@pytest.fixture(autouse=True)
def _cached_composition(monkeypatch):
    """Composing takes half a second, and unpickling a tenth of that."""
    compose = config._compose

    def cached(*key):
        if key not in _COMPOSED:
            _COMPOSED[key] = pickle.dumps(compose(*key))
        gc.disable()  # collections would take most of the time
        try:
            return pickle.loads(_COMPOSED[key])
        finally:
            gc.enable()

    monkeypatch.setattr(config, "_compose", cached)


@pytest.fixture
def arguments(tiny):
    """Valid settings, with changes."""
    return lambda changes="": expand(f"{VALID} {changes}".replace(str(TINY), str(tiny)))


@pytest.fixture
def check(arguments):
    """Plan on a simulated cluster, as `rlbake check` does."""
    return lambda changes, *shape, **how: simulate(arguments(changes), *shape, **how)


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    fake = FakeNodes(tmp_path)
    monkeypatch.setattr(Nodes, "connected", lambda: nullcontext(fake))
    monkeypatch.setattr(keeper, "Nodes", lambda: fake)
    return fake


@pytest.fixture
def folder(nodes):
    return nodes.disk / "checkpoints"


@pytest.fixture
def model_dir(nodes):
    return nodes.disk / "model"


@pytest.fixture
def launch(arguments, nodes, folder, model_dir):
    """Plan on the fake nodes, as a real launch does."""

    def launch(changes="", verl=VERL, **env):
        own = {events.VARIABLE: nodes.events(nodes.here), "CHECKPOINTS": folder, "RLBOOT_MODEL_DIR": model_dir}
        env = {name: str(value) for name, value in (own | env).items()}
        return plan.make(arguments(changes), verl, ClusterView.real(nodes, env))

    return launch


@pytest.fixture
def new_keeper():
    """A Keeper's `on_save`, as a function of the checkpoint's folder."""

    def new_keeper(kept=None, mode="auto", strategy="fsdp"):
        trainer = {"max_actor_ckpt_to_keep": kept, "resume_mode": mode}
        settings = OmegaConf.create({"trainer": trainer, "actor_rollout_ref": {"actor": {"strategy": strategy}}})
        on_save = keeper.Keeper(settings).on_save
        return lambda path, **more: on_save(
            trainer=None, global_step=int(path.name.rpartition("_")[2]), checkpoint_dir=str(path), **more
        )

    return new_keeper


@pytest.fixture
def run_with(arguments):
    """A run to try one rule on. Runs share their config, since even a copy takes longer than most rules."""
    undo = []

    def run_with(changes="", own_keys=None, *, groups=(), **env):
        if (name := ("valid", *groups)) not in _COMPOSED:
            _COMPOSED[name] = config.Config([*groups, *arguments(), "trainer.nnodes=1"], VERL.folder)
        shared = _COMPOSED[name]
        written = [word.lstrip("+").split("=", 1) for word in expand(changes)]
        for key, value in [*((key, yaml.safe_load(text)) for key, text in written), *(own_keys or {}).items()]:
            parent, _, last = key.rpartition(".")
            children = (OmegaConf.select(shared.tree, parent) if parent else shared.tree)._content
            undo.append((children, last, children.pop(last, None)))
            OmegaConf.update(shared.tree, key, value, force_add=True)
        return VerlRun(shared, VERL, ClusterView((8,), env))

    yield run_with
    for children, last, before in reversed(undo):
        children.pop(last) if before is None else children.update({last: before})


@pytest.fixture
def code_folder(tmp_path, monkeypatch):
    """The working folder, with some code baked in."""
    (folder := tmp_path / "code").mkdir()
    (folder / "main.py").touch()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    return folder
