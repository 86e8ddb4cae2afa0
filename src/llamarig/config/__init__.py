"""The inventory, the roles and the lock file: typed, with errors that give file, line and key."""
