"""The published sum of a release archive."""

from harness import web
from llamarig.connections import releases


def test_a_list_of_sums_that_arrives_in_chunks_is_read_whole(monkeypatch):
    def in_chunks(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n")
        for line in (f"{'a' * 64}  other.zip\n", f"{'b' * 64}  server.tar.gz\n", ""):
            request.wfile.write(f"{len(line):x}\r\n{line}\r\n".encode())

    monkeypatch.setenv("NO_PROXY", "*")
    with web.serving(in_chunks) as url:
        assert releases.sha256(f"{url}/server.tar.gz") == ("b" * 64, True)
