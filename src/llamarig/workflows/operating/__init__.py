"""status, logs, why, start, stop, restart, cancel, switch, connect and key."""
