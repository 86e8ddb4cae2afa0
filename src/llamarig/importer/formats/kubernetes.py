"""Kubernetes manifests: the containers of any workload, with the ConfigMaps and Services beside them."""

import re
from collections.abc import Iterator
from typing import Any

from llamarig.common.errors import InputError
from llamarig.importer import containers
from llamarig.importer.formats import app_template, presets, trees
from llamarig.importer.records import Found, Launch, unknown
from llamarig.importer.shell import pasted, words
from llamarig.importer.shell.script import Script

KIND = "a Kubernetes manifest"
NEXT_DOCUMENT = re.compile(r"(?m)^---[ \t]*(?:#.*)?$")
HELM_ACTION = re.compile(r"\{\{-?\s*(?:\.(?:Values|Release|Chart)|include )")
REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")
CARRIED = ("name", "image", "command", "args", "env", "envFrom", "ports", "volumeMounts", "workingDir", "resources")
NOT_MISSED = re.compile(r".*Probe|probes|imagePull.*|securityContext|termination.*|stdin|tty")
OF_THE_POD = ("initContainers", "nodeSelector", "nodeName", "affinity", "resourceClaims")
READ_WITH_A_WORKLOAD = ("Service", "ConfigMap", "Secret", "Namespace", "PersistentVolumeClaim", "PersistentVolume")


def recognises(text: str) -> bool:
    is_a_manifest = re.search(r"(?m)^apiVersion:", text) and re.search(r"(?m)^kind:", text)
    return bool(is_a_manifest or re.search(r"(?m)^controllers:\s*$", text))


def read(text: str, name: str, found: Found) -> None:
    if HELM_ACTION.search(text):
        raise InputError(f"{name} is a template of a Helm chart.", "Import what `helm template` makes of it.")
    objects: list[dict[str, Any]] = []
    for each in _objects(text, name):
        values = app_template.values_in(each)
        objects += app_template.objects(values) if values else [each]
        if left := app_template.not_carried(values):
            found.warnings.append(f"Not carried over: the chart's {', '.join(left)}.")
    for each in objects:
        pods = list(_pods(each))
        for pod in pods:
            _read_pod(pod, each, objects, found)
        if each.get("kind") == "ConfigMap":
            found.written += [str(file) for file in (each.get("data") or {}).values() if _starts_servers(str(file))]
        elif not pods and each.get("kind") not in READ_WITH_A_WORKLOAD:
            found.warnings.append(f"The Kubernetes {each.get('kind')} {_name(each)} was left out.")


def _objects(text: str, name: str) -> Iterator[dict[str, Any]]:
    lines_before = 0
    for document in NEXT_DOCUMENT.split(text):
        tree = trees.parse("\n" * lines_before + document, name)  # so that an error names the file's line
        lines_before += document.count("\n")
        if isinstance(tree, dict):
            yield from tree.get("items") or [tree]


def _starts_servers(file: str) -> bool:
    return "\n" in file and bool(re.search(pasted.SERVER_NAME, file) or presets.SECTION.search(file))


def _name(kubernetes_object: dict[str, Any]) -> str:
    return str(trees.at(kubernetes_object, "metadata", "name") or "")


def _pods(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and isinstance(tree.get("containers"), list):
        yield tree
    elif isinstance(tree, dict):
        for value in tree.values():
            yield from _pods(value)


def _read_pod(pod: dict[str, Any], workload: dict[str, Any], objects: list[dict[str, Any]], found: Found) -> None:
    for keys in pod["containers"]:
        env = _environment(keys, objects)
        command = [_filled_in(str(word), env) for word in (*(keys.get("command") or ()), *(keys.get("args") or ()))]
        container = Launch(command, image=str(keys.get("image") or ""), workdir=str(keys.get("workingDir") or ""))
        is_alone = len(pod["containers"]) == 1
        container.name = _name(workload) if is_alone else str(keys.get("name") or "")
        only_filled_in = set(REFERENCE.findall(str([keys.get("command"), keys.get("args")])))
        container.env = {name: value for name, value in env.items() if name not in only_filled_in}
        container.mounts = dict(_mounts(keys, pod, objects))
        _publish(container, keys, workload, objects)
        _resources(container, keys)
        container.left_out += _not_carried(keys, pod, workload, objects)
        if not Script(found).container(container):
            found.warnings.append(f"The container {keys.get('name')} is not a model server, and was left out.")


def _filled_in(text: str, env: dict[str, str]) -> str:
    words.bounded([env.get(name, "") for name in REFERENCE.findall(text)])
    return REFERENCE.sub(lambda found: env.get(found[1], found[0]) if found[1] else "$", text)


def _named(objects: list[dict[str, Any]], kind: str, name: Any) -> dict[str, Any]:
    return next((each for each in objects if each.get("kind") == kind and _name(each) == name), {})


def _environment(keys: dict[str, Any], objects: list[dict[str, Any]]) -> dict[str, str]:
    """Secrets are never looked up."""
    env: dict[str, str] = {}
    for source in keys.get("envFrom") or ():
        data = _named(objects, "ConfigMap", trees.at(source, "configMapRef", "name")).get("data") or {}
        env |= {str(name): str(value or "") for name, value in data.items()}
    for variable in keys.get("env") or ():
        name = str(variable["name"])
        if "valueFrom" in variable:
            reference = variable["valueFrom"].get("configMapKeyRef") or {}
            data = _named(objects, "ConfigMap", reference.get("name")).get("data") or {}
            env[name] = str(data.get(reference.get("key"), unknown(name)))
        else:
            env[name] = _filled_in(str(variable.get("value") or ""), env)
    return env


def _mounts(keys: dict[str, Any], pod: dict[str, Any], objects: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    volumes = {volume["name"]: volume for volume in pod.get("volumes") or ()}
    for mount in keys.get("volumeMounts") or ():
        volume = volumes.get(mount["name"], {})
        claim = _named(objects, "PersistentVolumeClaim", trees.at(volume, "persistentVolumeClaim", "claimName"))
        claimed = trees.at(_named(objects, "PersistentVolume", trees.at(claim, "spec", "volumeName")), "spec")
        folder = trees.at(claimed or volume, "hostPath", "path") or trees.at(claimed, "local", "path")
        if folder and mount.get("subPath"):
            folder = f"{folder.rstrip('/')}/{mount['subPath']}"
        yield str(mount["mountPath"]), str(folder or mount["name"])


def _publish(container: Launch, keys: dict[str, Any], workload: dict[str, Any], objects: list[dict[str, Any]]) -> None:
    """A Service's port that only the cluster reaches, which is often 80, is not taken for the host's."""
    ports = keys.get("ports") or ()
    by_name = {port.get("name"): port.get("containerPort") for port in ports}
    for port in ports:
        if port.get("hostPort"):
            containers.publish(container, f"{port['hostPort']}:{port['containerPort']}")
    labels = trees.at(trees.at(workload, "spec", "template") or workload, "metadata", "labels") or {}
    for service in (each.get("spec") or {} for each in objects if each.get("kind") == "Service"):
        if not (service.get("selector") or {"": ""}).items() <= labels.items():
            continue
        for port in service.get("ports") or ():
            inner = by_name.get(port.get("targetPort") or "") or port.get("targetPort") or port["port"]
            if outer := port["port"] if service.get("type") == "LoadBalancer" else port.get("nodePort"):
                containers.publish(container, f"{outer}:{inner}")
            elif inner == port["port"]:
                containers.publish(container, f"{inner}:{inner}")
            else:
                container.left_out.append(f"its Service's port {port['port']}")


def _resources(container: Launch, keys: dict[str, Any]) -> None:
    for resource, amount in (trees.at(keys, "resources", "limits") or {}).items():
        if resource == "nvidia.com/gpu":
            containers.give_some_cards(container, str(amount))
        elif resource == "amd.com/gpu":
            container.backend = "rocm"
        else:
            container.left_out.append(f"its limit of {resource}")


def _not_carried(
    keys: dict[str, Any], pod: dict[str, Any], workload: dict[str, Any], objects: list[dict[str, Any]]
) -> list[str]:
    left = [key for key in keys if key not in CARRIED and not NOT_MISSED.fullmatch(key)]
    left += [key for key in OF_THE_POD if pod.get(key)]
    for source in keys.get("envFrom") or ():
        if not _named(objects, "ConfigMap", trees.at(source, "configMapRef", "name")):
            left += [f"the variables of {each['name']}" for each in source.values() if isinstance(each, dict)]
    if trees.at(workload, "spec", "replicas") not in (None, "1"):
        left.append("replicas")
    return left
