"""Long-running work, detached from the controller that started it."""
