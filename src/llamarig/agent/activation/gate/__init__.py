"""The checks that a newly started server must pass, some of which the probe and the watchdog repeat."""
