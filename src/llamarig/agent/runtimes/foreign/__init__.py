"""Finds, inspects and stops foreign servers: those on this host that llamarig did not start."""
