"""Stands in for llama-server where a test must decide when it loads, is busy or talks nonsense.

It does what the words in its `--script` file say at each moment, and what its `--fault` says for good.
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FLAGS = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))


def does(word):
    with open(FLAGS["--script"]) as script:
        return word in (*script.read().split(), FLAGS.get("--fault"))


def note(event):
    with open(f"{FLAGS['--script']}.log", "a") as log:
        print(event, file=log)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if action := self.path.partition("?action=")[2]:
            note(f"{action} {request['filename']}")
        if action == "save":
            Path(FLAGS["--script"]).with_name(request["filename"]).write_text("its prompt")
        task = time.monotonic_ns() if does("new-requests") else 1
        slots = [{"id": 0, "id_task": task, "is_processing": does("busy"), "n_ctx": 512}]
        text = "////////////////////////////////" if does("nonsense") else "Paris."
        answers = {"/slots": slots, "/props": {"total_slots": 1}, "/v1/completions": {"choices": [{"text": text}]}}
        body = json.dumps(answers.get(self.path, {"n_saved": 1})).encode()
        self.send_response(503 if does("loading") else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


note(" ".join(["start", *sys.argv[5:]]))
if does("exits"):
    sys.exit(1)
ThreadingHTTPServer(("127.0.0.1", int(FLAGS["--port"])), Handler).serve_forever()
