"""outdated, rebuild, schedule, refresh, rollback, history and prune."""
