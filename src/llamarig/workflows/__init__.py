"""The procedures behind the tasks. Each reads top to bottom, and sends its progress to a Reporter."""
