"""RLBOOT_CHECKPOINT_URI: a trainer hands its saves to each node's uploader, and a start takes them back."""
