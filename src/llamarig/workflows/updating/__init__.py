"""outdated, rebuild, refresh, rollback, history and prune."""
