"""Amazon SageMaker."""

from rlboot.platforms.sagemaker.discovery import PLATFORM

__all__ = ["PLATFORM"]
