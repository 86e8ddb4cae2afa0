"""What the other tests count on."""

import socket
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness.project import free_port


def some_ports(count):
    return [free_port() for _ in range(count)]


def test_tests_that_run_side_by_side_never_get_one_port():
    with ProcessPoolExecutor(3) as workers:
        ports = [port for share in workers.map(some_ports, [200] * 3) for port in share]
    assert len(set(ports)) == 600


def test_linux_gives_a_tests_port_to_nobody_else():
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    assert not first <= free_port() <= last


def test_a_port_that_is_listened_on_is_passed_over(monkeypatch):
    taken, free = free_port(), free_port()
    monkeypatch.setattr("harness.project._next_port", iter([taken, free]).__next__)
    with socket.create_server(("127.0.0.1", taken)):
        assert free_port() == free
