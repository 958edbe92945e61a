"""What rlbake adds to TRL: a check of its flags before torchrun starts, and the program behind trl-grpo.sh."""
