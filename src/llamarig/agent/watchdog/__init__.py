"""The watchdog: one process per host that keeps its services answering without a controller."""
