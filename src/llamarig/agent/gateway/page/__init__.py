"""The page under /ui/: its files, and its data."""
