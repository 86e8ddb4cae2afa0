"""What this host tells the gateways about its services. Its watchdog and its activations both do."""
