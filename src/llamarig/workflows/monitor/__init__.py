"""page, usage and alert."""
