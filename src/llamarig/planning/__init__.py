"""Pure functions from the inventory, the lock and a host's facts to a plan."""
