"""The gateway: its keys, the hosts and services that it routes to, and clients' settings."""
