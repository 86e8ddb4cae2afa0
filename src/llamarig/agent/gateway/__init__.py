"""The lab's one address. `control` and `inspection` are for the rest of the agent; `main` starts the program."""
