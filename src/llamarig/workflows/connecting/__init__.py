"""connect and key."""
