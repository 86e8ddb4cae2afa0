"""Turns the values of bjw-s's app-template chart, which home clusters use, into the manifests that it renders."""

from collections.abc import Iterator
from typing import Any

from llamarig.importer.formats import trees

KNOWN_KEYS = ("controllers", "service", "persistence", "defaultPodOptions", "configMaps", "global")


def values_in(kubernetes_object: dict[str, Any]) -> dict[str, Any]:
    """Returns the chart's values from a HelmRelease or a values file, or {} for any other object."""
    values = trees.get(kubernetes_object, "spec", "values") or kubernetes_object
    return values if isinstance(values.get("controllers"), dict) else {}


def left_out_keys(values: dict[str, Any]) -> list[str]:
    return [key for key in values if key not in KNOWN_KEYS]


def objects(values: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the Deployments, Services and ConfigMaps that the chart makes of the values."""
    for name, controller in values["controllers"].items():
        pod = (values.get("defaultPodOptions") or {}) | (controller.get("pod") or {})
        pod["initContainers"] = controller.get("initContainers")
        pod["volumes"] = [_volume(volume, keys) for volume, keys in (values.get("persistence") or {}).items()]
        pod["containers"] = [
            _container(container, keys) | {"volumeMounts": list(_mounts(values, name, container))}
            for container, keys in (controller.get("containers") or {}).items()
        ]
        template = {"metadata": {"labels": {"controller": name}}, "spec": pod}
        spec = {"replicas": controller.get("replicas"), "template": template}
        yield {"kind": "Deployment", "metadata": {"name": name}, "spec": spec}
    for service in (values.get("service") or {}).values():
        selector = {"controller": service.get("controller") or next(iter(values["controllers"]))}
        ports = list((service.get("ports") or {}).values())
        yield {"kind": "Service", "spec": {"type": service.get("type"), "selector": selector, "ports": ports}}
    for files in (values.get("configMaps") or {}).values():
        yield {"kind": "ConfigMap", "data": files.get("data")}


def _container(name: str, keys: dict[str, Any]) -> dict[str, Any]:
    image = keys.get("image") or {}
    env = keys.get("env") or []
    if isinstance(env, dict):
        env = [{"name": variable} | _env_value(value) for variable, value in env.items()]
    return keys | {
        "name": name,
        "image": ":".join(filter(None, (image.get("repository"), image.get("tag")))),
        "env": env,
        "command": trees.as_list(keys.get("command")),
        "args": trees.as_list(keys.get("args")),
    }


def _env_value(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"value": value}
    return value if value.keys() & {"value", "valueFrom"} else {"valueFrom": value}


def _volume(name: str, keys: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "hostPath": {"path": keys.get("hostPath")}}


def _mounts(values: dict[str, Any], controller: str, container: str) -> Iterator[dict[str, Any]]:
    """Yields a container's volumeMounts. By default, a volume is mounted at its hostPath, or else at /NAME."""
    for name, keys in (values.get("persistence") or {}).items():
        if keys.get("type") == "emptyDir":
            continue
        mounts = [*(keys.get("globalMounts") or ()), *(trees.get(keys, "advancedMounts", controller, container) or ())]
        if not keys.keys() & {"globalMounts", "advancedMounts"}:
            mounts = [{}]
        for mount in mounts:
            path = mount.get("path") or keys.get("hostPath") or f"/{name}"
            yield {"name": name, "mountPath": path, "subPath": mount.get("subPath")}
