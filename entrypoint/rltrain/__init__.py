"""What runs inside a trainer's processes."""
