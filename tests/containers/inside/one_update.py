"""one_update.py STEP NEXT_STEP ROLE: by how much does the second miss being one AdamW update after the first?

The change in the first moments gives the gradient, which must then account for the second moments and the weights.
Each step is read from the shards that the trainer saved, and not from any that were cut later.
"""

import json
import sys
from pathlib import Path

import torch


def read(folder):
    world = json.loads((folder / "fsdp_config.json").read_text())["world_size"]
    models, optimizers = (
        [
            torch.load(folder / f"{kind}_world_size_{world}_rank_{rank}.pt", map_location="cpu", weights_only=False)
            for rank in range(world)
        ]
        for kind in ("model", "optim")
    )

    def whole(pieces):
        return torch.cat([piece._local_tensor for piece in pieces[: pieces[0].device_mesh.size(-1)]]).flatten().double()

    state, names = optimizers[0]["state"], list(models[0])
    weights = torch.cat([whole([model[names[index]] for model in models]) for index in sorted(state)])
    first, second = (
        torch.cat([whole([each["state"][index][moment] for each in optimizers]) for index in sorted(state)])
        for moment in ("exp_avg", "exp_avg_sq")
    )
    return world, weights, first, second, int(state[min(state)]["step"]), optimizers[0]["param_groups"][0]


old_world, w0, m0, v0, old_step, _ = read(Path(sys.argv[1], sys.argv[3]))
world, w1, m1, v1, step, group = read(Path(sys.argv[2], sys.argv[3]))
beta1, beta2 = group["betas"]
v = beta2 * v0 + (1 - beta2) * ((m1 - beta1 * m0) / (1 - beta1)) ** 2
update = m1 / (1 - beta1**step) / ((v1 / (1 - beta2**step)).sqrt() + group["eps"])
w = w0 * (1 - group["lr"] * group["weight_decay"]) - group["lr"] * update
misses = [float((w - w1).abs().max() / (w1 - w0).abs().max()), float((v - v1).abs().max() / v1.max())]
print(json.dumps({"worlds": [old_world, world], "updates": step - old_step, "miss": max(misses)}))
