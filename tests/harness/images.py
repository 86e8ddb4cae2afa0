"""Docker, Compose and a registry inside a test host, with an image of the real server."""

import json
import re
import tarfile

from harness import machines, parts

REGISTRY = (
    "{version: 0.1, storage: {filesystem: {rootdirectory: /var/lib/docker-registry}}, http: {addr: '127.0.0.1:5000'}}"
)
IMAGE = "127.0.0.1:5000/lab/server:latest"


def image_files():
    """Without the BLAS library, which is large, and is not loaded for batches below 32."""

    def make(staged):
        server = parts.server().resolve()
        libraries = {
            path
            for program in (server, "/usr/bin/curl")
            for path in re.findall(r"(/\S+) \(0x", parts.run("ldd", program))
        }
        with tarfile.open(staged, "w", dereference=True) as archive:
            for path in (str(server), "/usr/bin/curl", *libraries):
                archive.add(path, path.replace(str(server.parents[1]), "/app").replace("/bin/../", "/"))

    return machines.inside(parts.cached(parts.PARTS / "image.tar", make))


def build(box, name, release=1, user="root", cuda=""):
    """Returns its ID."""
    changes = f"--change 'ENTRYPOINT [\"/app/bin/llama-server\"]' --change 'LABEL release={release}'"
    changes += f" --change 'ENV CUDA_VERSION={cuda}'" if cuda else ""
    return box.sh(f"docker import {changes} {image_files()} {name}", user)


def push(box, release):
    build(box, IMAGE, release)
    pushed = box.sh(f"docker push {IMAGE} && docker rmi {IMAGE}")
    return re.search(r"digest: (sha256:\w+)", pushed)[1]


def start_docker(box, **settings):
    box.sh("cat > /etc/docker/daemon.json", stdin=json.dumps(settings))
    compose = parts.conda("compose", "docker-compose>=2") / "bin/docker-compose"
    box.sh(f"install -D {machines.inside(compose.resolve())} /usr/local/lib/docker/cli-plugins/docker-compose")
    box.sh("cat > /etc/docker/registry/config.yml", stdin=REGISTRY)
    box.sh("update-alternatives --set iptables /usr/sbin/iptables-legacy; systemctl start docker docker-registry")
