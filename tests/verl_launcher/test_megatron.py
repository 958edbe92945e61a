"""Megatron's parallel sizes, its memory, and its rehearsal on FSDP."""

import json
import sys
from dataclasses import replace

import pytest

from containers.inside.launcher.common import CRITIC, VERL, expand, said
from rlboot.specs.model import Model
from rltrain.verl import backends, config, memory
from rltrain.verl.backends.grid import Grid
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.rules import batches, packages

DENSE = {"model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
DENSE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936}
MOE = DENSE | {"model_type": "qwen3_moe", "num_experts": 12, "moe_intermediate_size": 768}
KEYS = {
    "TP": "tensor_model_parallel_size",
    "PP": "pipeline_model_parallel_size",
    "VPP": "virtual_pipeline_model_parallel_size",
    "CP": "context_parallel_size",
    "EP": "expert_model_parallel_size",
    "ETP": "expert_tensor_parallel_size",
    "FIRST": "override_transformer_config.num_layers_in_first_pipeline_stage",
    "LOSS": "override_transformer_config.account_for_loss_in_pipeline_split",
    "LAYOUT": "override_transformer_config.pipeline_model_parallel_layout",
}


@pytest.fixture
def job(run_with, tmp_path):
    """On 8 GPUs of 80 GB. `TP=2` is the actor's tensor size, and `critic:TP=2` the critic's."""

    def spelt_out(word):
        role, _, short = word.partition("=")[0].rpartition(":")
        return f"++{role or 'actor'}.megatron.{KEYS[short]}={word.partition('=')[2]}" if short in KEYS else word

    def job(changes="", sizes=DENSE, nodes=1):
        (tmp_path / "config.json").write_text(json.dumps(sizes))
        words = " ".join(map(spelt_out, changes.split()))
        own = f"trainer.nnodes={nodes} {words} model.path={tmp_path} critic.model.path={tmp_path}"
        run = run_with(own, groups=["model_engine=megatron"])
        return replace(run, cluster=ClusterView((8,) * nodes, {}, 80 * 10**9))

    return job


@pytest.fixture
def image_with(tiny, tmp_path, monkeypatch):
    """An image with only these of Megatron's modules."""

    def image_with(*present):
        (tmp_path / "packages").mkdir()
        for name in ("vllm", "flash_attn", *present):
            (path := tmp_path / f"packages/{name}.py").parent.mkdir(exist_ok=True)
            path.touch()
        monkeypatch.setattr(sys, "path", [str(tmp_path / "packages"), *(p for p in sys.path if str(tiny) not in p)])

    return image_with


def of_kind(findings, kind):
    return "\n".join(str(each) for each in findings if each.kind == kind)


@pytest.mark.parametrize(
    ("changes", "sizes", "words"),
    [
        ("TP=4 CP=4", DENSE, "context_parallel_size=4 is 16, which does not divide 8 GPUs"),
        ("TP=2 EP=6", MOE, "expert_tensor_parallel_size=2 x pipeline_model_parallel_size=1 is 12"),
        ("TP=8", DENSE | {"num_attention_heads": 28, "num_key_value_heads": 4}, "the 28 attention heads"),
        ("PP=8", DENSE, "does not divide the 36 layers"),
        ("PP=4 LOSS=True", DENSE, "the 37 layers"),
        ("PP=4 FIRST=4", DENSE, "leaves 32 layers"),
        ("PP=4 VPP=2", DENSE, "does not divide the 9 layers of a pipeline stage"),
        ("VPP=2", DENSE, "virtual_pipeline_model_parallel_size=null"),
        ("EP=2", DENSE, "has no experts"),
        ("EP=8", MOE, "the 12 experts"),
        ("ref:TP=3", DENSE, "ref.megatron.tensor_model_parallel_size=3"),
        (f"{CRITIC} critic:PP=8", DENSE, "critic.megatron.pipeline_model_parallel_size to 4."),
        ("TP=3 ref:TP=1", DENSE, "actor.megatron.tensor_model_parallel_size=3"),
    ],
)
def test_sizes_that_cannot_work_are_refused(job, changes, sizes, words):
    assert words in of_kind(backends.of(job(changes, sizes)).problems(), "problem")


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ("TP=2 PP=2 CP=2 VPP=3", DENSE),
        ("TP=8", DENSE | {"num_key_value_heads": 2}),
        ("PP=8 FIRST=1", DENSE),
        ("PP=8 LAYOUT=any", DENSE),
        ("PP=4 LOSS=True", DENSE | {"num_hidden_layers": 35}),
        ("TP=4 EP=4 ETP=1 PP=2", MOE),
        ("TP=2 ref:ETP=2", DENSE),
    ],
)
def test_sizes_that_work_get_no_word(job, changes, sizes):
    assert list(backends.of(job(changes, sizes)).problems()) == []


@pytest.mark.parametrize(
    ("changes", "sizes", "words"),
    [
        ("PP=8", DENSE | {"model_type": "other"}, "does not divide the 36 layers"),
        (f"{CRITIC} TP=2", DENSE, "Megatron makes its groups once, for critic"),
        ("TP=2 actor.megatron.sequence_parallel=False", MOE, "only on split sequences"),
    ],
)
def test_what_may_work_only_warns(job, changes, sizes, words):
    findings = list(backends.of(job(changes, sizes)).problems())
    assert words in of_kind(findings, "warning")
    assert of_kind(findings, "problem") == ""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ("TP=2 actor.ppo_mini_batch_size=4", "4 for each of 4 ranks"),
        ("PP=4 VPP=3 actor.ppo_micro_batch_size_per_gpu=64", "makes 2 micro batches"),
        ("PP=4 VPP=3 ref.log_prob_micro_batch_size_per_gpu=256", "ref.log_prob_micro_batch_size_per_gpu to 128."),
        ("CP=2 actor.use_dynamic_bsz=True actor.ppo_max_token_len_per_gpu=256", "holds 512 tokens"),
    ],
)
def test_batches_divide_among_its_replicas_and_stages(job, changes, words):
    run = job(changes)
    assert words in "\n".join(str(finding) for rule in batches.RULES for finding in rule(run))


def test_only_the_optimiser_is_divided_among_replicas(job):
    update = memory.usage(job("TP=2", nodes=2), {}).trainings["update"]
    assert update.state == pytest.approx(update.model.parameters * (6 / 2 + 12 / 16))


def test_expert_parallelism_divides_only_the_experts():
    model = Model("moe", MOE)
    held = Grid(expert=4).share_of(model) * model.parameters
    assert held == pytest.approx(model.parameters - model.expert_parameters * 3 / 4)


def test_a_model_that_cannot_fit_is_refused_with_a_split_that_does(check, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    changes = f"model_engine=megatron model.path={tmp_path} rollout.max_model_len=1024"
    planned = check(changes, memory=48 * 10**9)
    assert "actor_rollout_ref.actor.megatron.tensor_model_parallel_size=" in said(planned, "problem")
    assert "arithmetic only" in said(planned, "estimate")


@pytest.mark.parametrize(("present", "absent"), [((), "megatron.core"), (("megatron/core",), "megatron.bridge")])
def test_an_image_without_it_is_refused(job, image_with, present, absent):
    image_with(*present)
    problems = of_kind((each for rule in packages.RULES for each in rule(job())), "problem")
    assert f"needs {absent}, which this image does not have" in problems
    assert "docs/megatron.md" in problems


def test_the_bridge_that_the_image_has_is_chosen(check, image_with):
    image_with("megatron/core", "mbridge")
    planned = check("model_engine=megatron")
    assert "actor.megatron.vanilla_mbridge=True" in said(planned, "default")
    assert said(planned, "problem") == ""


@pytest.mark.parametrize("choice", ["model_engine=megatron", "--config-name=ppo_megatron_trainer"])
def test_a_rehearsal_trains_with_fsdp_and_says_so(launch, image_with, choice):
    image_with()
    own = "actor.megatron.tensor_model_parallel_size=2 actor.optim.lr=0.5 +actor.optim.override_optimizer_config.a=1"
    planned = launch(f"{choice} {CRITIC} trainer.nnodes=1 trainer.n_gpus_per_node=8 {own}", RLBOOT_REHEARSE=1)
    rehearsed = config.Config(planned.arguments, VERL.folder)
    assert said(planned, "problem") == ""
    assert "A real job in it would be refused" in said(planned, "warning")
    assert "Megatron (which this image lacks)" in said(planned, "not rehearsed")
    assert rehearsed["critic.strategy"] == "fsdp2"
    assert rehearsed["actor_rollout_ref.actor.optim.lr"] == 0.5
    assert rehearsed["actor_rollout_ref.actor.optim.override_optimizer_config"] is None


def test_a_rehearsal_first_checks_the_real_sizes(launch):
    own = "model_engine=megatron trainer.nnodes=1 trainer.n_gpus_per_node=8 actor.megatron.context_parallel_size=3"
    assert "is 3, which does not divide 8 GPUs" in said(launch(own, RLBOOT_REHEARSE=1), "problem")


def test_the_swap_leaves_the_settings_that_fsdp_would_have_had():
    own, sections = expand("actor.optim.lr=0.5 +actor.mine=1"), expand("actor ref critic")
    swapped, plain = config.Config(["model_engine=megatron", *own], VERL.folder), config.Config(own, VERL.folder)
    swapped.use_fsdp(sections)
    assert [swapped.written(each) for each in sections] == [plain.written(each) for each in sections]
