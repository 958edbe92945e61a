"""Give a checkpoint shards for this job's number of GPUs. They go beside its own, which stay as they are."""

from collections.abc import Iterator

from rlboot.specs.findings import Finding, problem, warning
from rlboot.util.console import say_now
from rlboot.util.wording import count, gist
from rltrain.verl.backends.fsdp import ENGINES, Fsdp
from rltrain.verl.checkpoints import cuts, disk, shard_files
from rltrain.verl.checkpoints.cuts import Cut
from rltrain.verl.checkpoints.steps import Checkpoint
from rltrain.verl.config_keys import CHECKPOINT_DIR_KEY
from rltrain.verl.layouts.fsdp import KINDS, shards
from rltrain.verl.nodes import FileTransfer, Node, Nodes
from rltrain.verl.run import VerlRun

_NewFile = tuple[str, Cut, int, dict[int, str]]  # as shard_files.write takes it


def to_this_job(run: VerlRun, nodes: Nodes, checkpoint: Checkpoint, saved_by: int) -> Iterator[Finding]:
    say_now(f"resharding {checkpoint.folder} from {count(saved_by, 'GPU')} to {run.world}")
    try:
        work = _Work(run, nodes, checkpoint, saved_by)
        for role in run.trained:
            work.add(role)
        work.do()
    except Exception as error:  # from torch or a disk, by way of Ray
        yield _refusal(run, checkpoint, saved_by, gist(error))
        return
    if fresh := [role for role, kinds in run.loaded_contents.items() if "optimizer" not in kinds]:
        message = f"The weights are carried over, but the optimiser of the {' and the '.join(fresh)} starts again."
        yield warning(message, "Unset load_contents after the next save, or that happens at every resume.")


class _Work:
    """Each node makes its own ranks' files, from copies of only the old shards that those overlap."""

    def __init__(self, run: VerlRun, nodes: Nodes, checkpoint: Checkpoint, saved_by: int) -> None:
        self._run, self._nodes, self._checkpoint, self._saved_by = run, nodes, checkpoint, saved_by
        self._copies: dict[tuple[Node, str], FileTransfer] = {}
        self._files: dict[Node, list[_NewFile]] = {}

    def add(self, role: str) -> None:
        folder, world = role.rpartition(".")[2], self._run.world
        for kind in (kind for kind in self._run.loaded_contents[folder] if kind in KINDS):
            old, cut = shards({folder: [kind]}, self._saved_by), kind != "extra" and self._cut(role, kind)
            for rank, name in enumerate(shards({folder: [kind]}, world)):
                node = self._nodes.home_of(rank, world)
                if cut:
                    sources = {index: self._bring(old[index :: cut.old_group], node) for index in cut.sources(rank)}
                    self._files.setdefault(node, []).append((name, cut, rank, sources))
                else:  # the scheduler, and a random state that some ranks now share
                    new_path = self._checkpoint.folder / name
                    self._copies[node, name] = self._checkpoint.transfer(old[rank % len(old)], node, new_path)

    def do(self) -> None:
        self._nodes.copy_files(self._copies.values())
        self._nodes.spread(shard_files.write, {n: [self._checkpoint.folder, files] for n, files in self._files.items()})

    def _bring(self, replicas: list[str], node: Node) -> str:
        name = next((name for name in replicas if self._checkpoint.is_on(node, name)), replicas[0])
        if not self._checkpoint.is_on(node, name):
            self._copies[node, name] = self._checkpoint.transfer(name, node)
        return name

    def _cut(self, role: str, kind: str) -> Cut:
        run, checkpoint, config = self._run, self._checkpoint, self._run.config
        model, own = shards({role.rpartition(".")[2]: ["model", kind]}, self._saved_by, [0])
        entries = self._entries(own)
        group = (
            self._nodes.on(checkpoint.holder_of(model), disk.shard_group, checkpoint.folder / model) or self._saved_by
        )
        is_fsdp1 = config[f"{role}.strategy"] == "fsdp"
        if is_flat := is_fsdp1 and kind == "optimizer":
            if config[f"{ENGINES[role]}.use_orig_params"] or any(each.is_distributed for each in entries.values()):
                raise ValueError("its optimiser state is not FSDP1's flat one, or use_orig_params is on")
            lengths = cuts.flat_lengths(self._entries(model), entries, group) if entries else {}
        else:
            was_plain = is_fsdp1 and self._saved_by == 1
            lengths = {key: each.shape[0] for key, each in entries.items() if each.is_distributed or was_plain}
        if entries and not lengths:
            raise ValueError(f"{own} has no sharded tensor, as FSDP2 would have saved")
        return Cut(
            lengths, group, Fsdp(run).shard_group(role), run.world, is_flat, is_plain=is_fsdp1 and run.world == 1
        )

    def _entries(self, name: str) -> dict[cuts.Key, cuts.Entry]:
        return self._nodes.on(self._checkpoint.holder_of(name), shard_files.entries, self._checkpoint.folder / name)


def _refusal(run: VerlRun, checkpoint: Checkpoint, saved_by: int, reason: str) -> Finding:
    weights_only = " ".join(f"{role}.checkpoint.load_contents=[model,extra]" for role in run.trained)
    merge = f"python -m verl.model_merger merge --backend fsdp --local_dir {checkpoint.folder}/actor --target_dir MODEL"
    ways = [f"Resume on {count(saved_by, 'GPU')}."]
    if "optimi" in reason:
        ways.append(f"Or carry only the weights over, with {weights_only}: the optimiser then starts again.")
    else:
        ways.append(f"Or run `{merge}`, and train from that MODEL without the optimiser's state.")
    return problem(
        f"{checkpoint.folder} was saved with a world size of {count(saved_by, 'GPU')}, and this job has {run.world}."
        f" It could not be resharded: {reason}.",
        f"{' '.join(ways)} To start from scratch, set {CHECKPOINT_DIR_KEY} to another folder.",
        "checkpoint-world-size",
    )
