"""Live one node's life, from discovery to the exit code."""

import asyncio
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from rlboot.console import say
from rlboot.image import Image
from rlboot.node import Node
from rlboot.platforms import Cluster, Surroundings, discover
from rlboot.report import Report
from rlboot.roles.base import announce
from rlboot.roles.head import Head
from rlboot.roles.worker import Worker
from rlboot.settings import Settings
from rlboot.verdict import Verdict, VerdictError


def boot(arguments: Sequence[str]) -> int:
    try:
        settings = Settings.read(os.environ)
        cluster = discover(Surroundings(os.environ, Path("/"), socket.gethostname()))
    except VerdictError as error:
        if folder := os.environ.get("RLBOOT_OUTPUT", "").strip():
            Report(error.verdict).write(Path(folder))
        announce(error.verdict)
        return error.verdict.exit_code
    return asyncio.run(_live(cluster, settings, arguments)).exit_code


async def _live(cluster: Cluster, settings: Settings, arguments: Sequence[str]) -> Verdict:
    node = Node(cluster, settings, Image.load())
    role = Worker(node) if cluster.rank else Head(node, arguments)
    say(f"{node.facts.label} of {cluster.nodes}, {type(role).__name__.lower()}, on the {cluster.platform} platform")
    return await role.live()
