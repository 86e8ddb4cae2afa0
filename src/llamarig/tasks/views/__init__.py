"""The reports as text. Each takes what `--json` would print."""
