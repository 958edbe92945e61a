"""one_update.py STEP NEXT_STEP ROLE: by how much does the second miss being one AdamW update after the first?

The change in the first moments gives the gradient, which must then account for the second moments and the weights.
Each step is read from the shards that the trainer saved, and not from any that were cut later.
FSDP1 flattens its moments, so there the weights are left out.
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
        if hasattr(pieces[0], "device_mesh"):
            pieces = [piece._local_tensor for piece in pieces[: pieces[0].device_mesh.size(-1)]]
        return torch.cat(pieces).flatten().double()

    state, names = optimizers[0]["state"], list(models[0])
    found = {
        index: {
            "w": whole([model[names[index]] for model in models]) if state[index]["exp_avg"].ndim > 1 else None,
            "m": whole([each["state"][index]["exp_avg"] for each in optimizers]),
            "v": whole([each["state"][index]["exp_avg_sq"] for each in optimizers]),
        }
        for index in state
    }
    return world, found, int(state[min(state)]["step"]), optimizers[0]["param_groups"][0]


def misses(old, new):
    length = min(len(old["m"]), len(new["m"]))  # without FSDP1's padding
    m0, v0, m1, v1 = (each[key][:length] for each in (old, new) for key in "mv")
    v = beta2 * v0 + (1 - beta2) * ((m1 - beta1 * m0) / (1 - beta1)) ** 2
    if v1.any():
        yield float((v - v1).abs().max() / v1.max())
    if v1.any() and old["w"] is not None:
        update = m1 / (1 - beta1**step) / ((v1 / (1 - beta2**step)).sqrt() + group["eps"])
        w = old["w"] * (1 - group["lr"] * group["weight_decay"]) - group["lr"] * update
        yield float((w - new["w"]).abs().max() / group["lr"])


old_world, before, old_step, _ = read(Path(sys.argv[1], sys.argv[3]))
world, after, step, group = read(Path(sys.argv[2], sys.argv[3]))
beta1, beta2 = group["betas"]
miss = max(miss for index in before for miss in misses(before[index], after[index]))
had_moments = any(each["m"].any() for each in before.values())
print(json.dumps({"worlds": [old_world, world], "updates": step - old_step, "miss": miss if had_moments else None}))
