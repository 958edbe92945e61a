"""verl's SFT trainer on CPUs. Its own main asks torch for the backend "cpu:gloo,cpu:gloo", which torch refuses."""

from pathlib import Path
from typing import Any

import hydra
import torch
from verl.trainer import sft_trainer

from rltrain.verl.cpu import engines  # noqa: F401 (importing registers them)


@hydra.main(str(Path(sft_trainer.__file__).with_name("config")), "sft_trainer_engine", version_base=None)
def main(config: Any) -> None:
    torch.distributed.init_process_group("gloo")
    sft_trainer.SFTTrainer(config).fit()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
