"""rig_power_limit under real systemd, with a stand-in for nvidia-smi."""

from harness import machines, parts
from harness.project import eventually

AS_IT_WAS = ["350.00, Disabled", "300.00, Enabled"]


def test_it_is_set_kept_across_a_boot_and_undone(project, boot, remote_tiny):
    box = boot(release=machines.DEBIAN_13)
    stand_in = (parts.REPO / "tests/harness/power_smi.py").read_text()
    box.sh("install -m 755 /dev/stdin /usr/bin/nvidia-smi", stdin=stand_in)
    host = project.hosts["box"] = box.variables(rig_power_limit=500, rig_backend="cpu")
    project.services()["chat"] = remote_tiny(8080)

    def cards():
        return box.sh("nvidia-smi --query-gpu=power.limit,persistence_mode").splitlines()

    assert "Choose from 100 to 390" in project.deploy(status=2).err and cards() == AS_IT_WAS
    host["rig_power_limit"] = "280W"
    assert "changed  limit GPU 0 to 280 W, GPU 1 to 280 W" in project.deploy().out
    assert cards() == ["280.00, Enabled"] * 2

    pid = project.status("chat")["pid"]
    host["rig_power_limit"] = [250, None]
    project.deploy()
    assert cards() == ["250.00, Enabled", AS_IT_WAS[1]] and project.status("chat")["pid"] == pid
    assert "changed=0" in project.deploy().out

    box.sh("touch /no-driver")
    box.reboot()
    eventually(lambda: box.search("journalctl -b -u llamarig.power-limit | grep 'Failed to start'"))
    box.sh("rm /no-driver")
    eventually(lambda: cards()[0] == "250.00, Enabled")

    box.sh("mv /etc/sudoers.d/tests /root")
    assert "lift the power limit" in project.run("destroy --host box --yes", 1).err
    box.sh("mv /root/tests /etc/sudoers.d")
    project.run("destroy --host box --yes")
    assert cards() == AS_IT_WAS and not box.sh("find /etc/systemd -name 'llamarig*'")
