"""This node's processes, devices and network."""
