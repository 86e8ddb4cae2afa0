"""The gateway: one address for a lab's models. `main` runs it; other code calls `control` and `inspection`."""
