"""The typed data that controller and host exchange and store."""
