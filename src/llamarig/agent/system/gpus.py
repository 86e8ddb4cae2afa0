"""Lists NVIDIA's and AMD's cards, the processes with memory on them, and whether services may open their nodes."""

import contextlib
import glob
import grp
import os
import pwd
import stat
import struct

from llamarig.agent.system import amd, machine, nvidia
from llamarig.protocol.cards import Cards, GpuNode, Holder

KFD = "/dev/kfd"
FOR_EVERYONE = stat.S_IROTH | stat.S_IWOTH
ACL_USER, ACL_READ_WRITE = 2, 6


def cards() -> Cards:
    return Cards(nvidia.query(), amd.cards())


def holders() -> list[Holder]:
    return nvidia.holders() + amd.holders()


def held_by(pids: list[int], all_holders: list[Holder]) -> list[Holder]:
    return [holder for holder in all_holders if holder.pid in pids]


def nodes() -> list[GpuNode]:
    paths = glob.glob(KFD) + sorted(glob.glob("/dev/dri/renderD*"))
    return [_node(path) for path in paths]


def _node(path: str) -> GpuNode:
    user, status = pwd.getpwuid(os.getuid()), os.stat(path)
    needs_no_group = user.pw_uid in (0, status.st_uid) or status.st_mode & FOR_EVERYONE == FOR_EVERYONE
    has_the_group = status.st_gid in machine.groups_of_services()
    driver = os.path.realpath(f"/sys/class/drm/{os.path.basename(path)}/device/driver")
    return GpuNode(
        path,
        driver="amdgpu" if path == KFD else os.path.basename(driver),
        gid=status.st_gid,
        group=_group_name(status.st_gid),
        is_open=needs_no_group or has_the_group or _is_in_acl(path, user.pw_uid),
        stays_open=needs_no_group or status.st_gid in os.getgrouplist(user.pw_name, user.pw_gid),
    )


def _group_name(gid: int) -> str:
    with contextlib.suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)


def _is_in_acl(path: str, uid: int) -> bool:
    with contextlib.suppress(OSError):
        return struct.pack("<HHI", ACL_USER, ACL_READ_WRITE, uid) in os.getxattr(path, "system.posix_acl_access")
    return False
