"""Everything that the controller reaches: hosts, the Hub, registries and release pages."""
