#!/usr/bin/env python3
"""A llama-server that ignores `n_probs`: the real one, which $REAL_SERVER names, behind a proxy on its port."""

import http.client
import http.server
import os
import subprocess
import sys

argv = [os.environ["REAL_SERVER"], *sys.argv[1:]]
if "--version" in argv or "--help" in argv:
    os.execv(argv[0], argv)
port = int(argv[argv.index("--port") + 1])
argv[argv.index("--host") + 1] = "127.0.0.2"
subprocess.Popen(argv)


class Proxy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).replace(b'"n_probs"', b'"ignored"')
        server = http.client.HTTPConnection("127.0.0.2", port)
        try:
            server.request(self.command, self.path, body, dict(self.headers))
            reply = server.getresponse()
        except OSError:
            return self.send_error(503)
        self.send_response(reply.status)
        self.end_headers()
        return self.wfile.write(reply.read())

    do_POST = do_GET

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", port), Proxy).serve_forever()
