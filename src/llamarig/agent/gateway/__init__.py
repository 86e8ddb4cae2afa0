"""The lab's one address: HAProxy, run as an ordinary service, and its configuration."""
