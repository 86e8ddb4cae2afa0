"""status, logs, why, start, stop, restart, pause, cancel and switch."""
