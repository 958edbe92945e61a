"""Start the job's process, watch it, stop it, and say how it ended."""

from rlboot.supervisor.supervisor import Supervisor

__all__ = ["Supervisor"]
