"""Reports this host's services to the gateways. Both the watchdog and activations use it."""
