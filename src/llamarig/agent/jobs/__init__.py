"""Long work, detached from the controller that asked for it."""
