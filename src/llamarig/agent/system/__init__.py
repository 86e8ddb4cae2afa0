"""All that is particular to Linux: processes, sockets, systemd, Docker, NVIDIA's driver and the toolchain."""
