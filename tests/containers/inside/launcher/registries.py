"""Run in the cuda image: the names that the launcher reads from verl's source are those that verl registers."""

import pytest
from common import VERL
from verl.checkpoint_engine.base import CheckpointEngineRegistry
from verl.experimental.agent_loop.agent_loop import _agent_loop_registry
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.experimental.reward_loop.reward_manager.registry import REWARD_MANAGER
from verl.trainer.distillation.losses import DISTILLATION_LOSS_REGISTRY
from verl.trainer.ppo.core_algos import ADV_ESTIMATOR_REGISTRY, POLICY_LOSS_REGISTRY
from verl.trainer.ppo.v1.trainer_base import TRAINER_REGISTRY
from verl.utils.tracking import Tracking
from verl.workers.engine import EngineRegistry

from rltrain.verl import registries

WHOLE = {
    registries.ADVANTAGES: ADV_ESTIMATOR_REGISTRY,
    registries.POLICY_LOSSES: POLICY_LOSS_REGISTRY,
    registries.DISTILLATION_LOSSES: DISTILLATION_LOSS_REGISTRY,
    registries.REWARD_MANAGERS: REWARD_MANAGER,
    registries.AGENT_LOOPS: _agent_loop_registry,
    registries.TOOL_PARSERS: ToolParser._registry,
    registries.TRAINERS: TRAINER_REGISTRY,
    registries.LOGGERS: [*Tracking.supported_backend, "tracking"],
}


@pytest.mark.parametrize("registry", WHOLE, ids=lambda registry: registry.noun)
def test_the_source_has_exactly_the_registered_names(registry):
    assert registry.names(VERL) == set(WHOLE[registry])


def test_the_source_has_the_engines_whose_packages_are_installed():
    assert set(CheckpointEngineRegistry._registry) <= registries.CHECKPOINT_ENGINES.names(VERL)
    assert set(EngineRegistry._engines["language_model"]) <= registries.STRATEGIES.names(VERL)
