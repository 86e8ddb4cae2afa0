"""The data behind /ui/. The watchdog of the gateway's host serves it, on a socket that only HAProxy reaches."""
