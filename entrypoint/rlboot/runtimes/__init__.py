"""The distributed engines that a job can run on."""
