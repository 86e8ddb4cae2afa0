"""Who used the lab, what happened in it, and whether its owner would be told."""
