"""Plans the commands, mostly run as root, that give a host what it lacks for its services."""
