"""The playbook's job, for pyinfra."""

from pyinfra import host
from pyinfra.operations import apt, files, server, systemd

apt.packages(packages=["tree", "git"])
files.download(src=host.data.url, dest="/srv/model.gguf", sha256sum=host.data.sha256)
for port in (8090, 8091):
    unit = f"/etc/systemd/system/rival{port}.service"
    files.template(src="unit.j2", dest=unit, port_number=port, server=host.data.server)
    systemd.service(service=f"rival{port}", running=True, enabled=True)
    server.shell(commands=[f"curl --fail --silent http://127.0.0.1:{port}/health"])
