"""Which GPUs train and which serve. A pure function of the cluster's shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlboot.util.wording import count


@dataclass(frozen=True)
class Share:
    """One node's GPUs, as indices into its list of visible devices."""

    node: int
    trains: tuple[int, ...] = ()
    serves: tuple[int, ...] = ()
    idle: tuple[int, ...] = ()


@dataclass(frozen=True)
class Layout:
    name: str
    shares: tuple[Share, ...]

    @property
    def trainers(self) -> list[Share]:
        return [share for share in self.shares if share.trains]

    @property
    def servers(self) -> list[Share]:
        """The nodes that run the vLLM server. The first of them answers requests."""
        return [share for share in self.shares if share.serves]

    @property
    def ranks(self) -> int:
        return sum(len(share.trains) for share in self.shares)

    @property
    def serving(self) -> int:
        return sum(len(share.serves) for share in self.shares)

    def ranks_of(self, share: Share) -> range:
        first = sum(len(other.trains) for other in self.shares[: share.node])
        return range(first, first + len(share.trains))

    def table(self, names: Sequence[str]) -> str:
        rows = [("node", "GPUs", "role")]
        for share in self.shares:
            ranks = self.ranks_of(share)
            roles = {f"trainer, ranks {_span(ranks)}": share.trains, "server": share.serves, "idle": share.idle}
            held = [(_span(gpus), role) for role, gpus in roles.items() if gpus] or [("none", "idle")]
            rows += [(names[share.node], *row) for row in held]
        width = max(len(row[0]) for row in rows) + 2
        return "\n".join([f"layout: {self.name}", *(f"  {node:<{width}}{gpus:<7}{role}" for node, gpus, role in rows)])


class NoSuchLayoutError(Exception):
    def __init__(self, reason: str, nearest: Sequence[int]) -> None:
        super().__init__(reason)
        self.nearest = nearest


def server_sizes(gpus: Sequence[int], splits: Callable[[int], bool]) -> list[int]:
    """The numbers of GPUs that a server can have, from 0 up."""
    nodes, per_node = sum(map(bool, gpus)), min(filter(None, gpus))
    within_a_node = [size for size in range(1, per_node + (nodes > 1)) if size == 1 or splits(size)]
    return [0, *within_a_node, *(per_node * k for k in range(2, nodes) if per_node in within_a_node)]


def plan(gpus: Sequence[int], serving: int | None, *, uneven: bool, splits: Callable[[int], bool]) -> Layout:
    """`gpus` has each node's count, and `serving` is how many the server gets, if that was chosen.

    The server takes the last GPUs of the last nodes, so that rank 0 is on the head.
    `splits` says whether the model's attention heads divide among that many GPUs.
    """
    nodes = [node for node, number in enumerate(gpus) if number]
    per_node = min(gpus[node] for node in nodes)
    possible = server_sizes(gpus, splits)
    if serving is None:
        preferred = per_node if len(nodes) > 1 else max(1, per_node // 4)
        serving = max(size for size in possible if size <= preferred)
    if serving not in possible:
        nearest = [
            *[size for size in possible if size < serving][-1:],
            *[size for size in possible if size > serving][:1],
        ]
        raise NoSuchLayoutError(_why_not(serving, len(nodes), per_node), nearest)

    serving_nodes = nodes[len(nodes) - -(-serving // per_node) :]
    shares = []
    for node, number in enumerate(gpus):
        serves = min(serving, per_node) if node in serving_nodes else 0
        may_train = number and (not serves or len(nodes) == 1 or uneven)
        indices = tuple(range(number))
        trains, serving_here = indices[: per_node - serves] if may_train else (), indices[number - serves :]
        shares.append(Share(node, trains, serving_here, indices[len(trains) : number - serves]))
    return Layout(_name(serving, len(nodes), per_node, uneven), tuple(shares))


def _why_not(serving: int, nodes: int, per_node: int) -> str:
    if serving >= nodes * per_node:
        return f"the cluster has only {count(nodes * per_node, 'usable GPU')}, and the trainer needs at least one"
    if serving > per_node and serving % per_node:
        return f"a server that spans nodes must take whole nodes, of {per_node} GPUs each"
    return f"the model's attention heads cannot be split evenly across {min(serving, per_node)} GPUs"


def _name(serving: int, nodes: int, per_node: int, uneven: bool) -> str:
    if not serving:
        return "colocated, with no server"
    if nodes == 1:
        return "one node, shared by the trainer and the server"
    if serving > per_node:
        return f"a server across {serving // per_node} nodes"
    if uneven and serving < per_node:
        return "uneven, with one node shared by the trainer and the server"
    return "a node for the server"


def _span(numbers: Sequence[int]) -> str:
    return f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else "".join(map(str, numbers))
