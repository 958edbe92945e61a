"""What a job needs on YTsaurus, which starts it in a sandbox of its own."""

import os
from contextlib import suppress

from rlboot import folders, probes
from rlboot.contracts.base import Contract
from rlboot.facts import Facts
from rlboot.platforms import Cluster
from rlboot.processes import Processes

_SECONDS_TO_REPORT = 60


class Tractorun(Contract):
    async def prepare(self, cluster: Cluster, facts: Facts, env: dict[str, str], processes: Processes) -> None:
        if not cluster.head:  # a single node, which had no need to ask. The client shows no output until it has.
            await probes.run(processes, env, _SECONDS_TO_REPORT, "tractorun_head")
        with suppress(OSError):
            if any(folders.CODE.iterdir()):
                os.chdir(folders.CODE)
