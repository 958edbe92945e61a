"""Importing this gives every transformers Trainer rlboot's callbacks."""

from transformers.trainer import DEFAULT_CALLBACKS

from rltrain.trl.logbook import Logbook
from rltrain.trl.notice import SaveOnNotice

DEFAULT_CALLBACKS.extend([Logbook, SaveOnNotice])
