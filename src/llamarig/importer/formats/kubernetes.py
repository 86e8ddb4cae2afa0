"""Reads Kubernetes manifests: the containers of any workload, with the ConfigMaps and Services beside them."""

import re
from collections.abc import Iterator
from typing import Any

from llamarig.common.errors import InputError
from llamarig.importer import containers
from llamarig.importer.formats import app_template, presets, trees
from llamarig.importer.records import Launch, ParsedInput, unknown
from llamarig.importer.shell import pasted, words
from llamarig.importer.shell.script import Script

KIND = "a Kubernetes manifest"
NEXT_DOCUMENT = re.compile(r"(?m)^---[ \t]*(?:#.*)?$")
HELM_ACTION = re.compile(r"\{\{-?\s*(?:\.(?:Values|Release|Chart)|include )")
REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")
IMPORTED_KEYS = (
    "name",
    "image",
    "command",
    "args",
    "env",
    "envFrom",
    "ports",
    "volumeMounts",
    "workingDir",
    "resources",
)
IGNORED_KEYS = re.compile(r".*Probe|probes|imagePull.*|securityContext|termination.*|stdin|tty")
LEFT_OUT_POD_KEYS = ("initContainers", "nodeSelector", "nodeName", "affinity", "resourceClaims")
SUPPORTING_KINDS = ("Service", "ConfigMap", "Secret", "Namespace", "PersistentVolumeClaim", "PersistentVolume")


def recognises(text: str) -> bool:
    is_a_manifest = re.search(r"(?m)^apiVersion:", text) and re.search(r"(?m)^kind:", text)
    return bool(is_a_manifest or re.search(r"(?m)^controllers:\s*$", text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    if HELM_ACTION.search(text):
        raise InputError(f"{name} is a template of a Helm chart.", "Import what `helm template` makes of it.")
    objects: list[dict[str, Any]] = []
    for resource in _objects(text, name):
        values = app_template.values_in(resource)
        objects += app_template.objects(values) if values else [resource]
        if left_out := app_template.left_out_keys(values):
            parsed.warnings.append(f"Not carried over: the chart's {', '.join(left_out)}.")
    for resource in objects:
        pods = list(_pods(resource))
        for pod in pods:
            _read_pod(pod, resource, objects, parsed)
        if resource.get("kind") == "ConfigMap":
            parsed.written_files += [
                str(file) for file in (resource.get("data") or {}).values() if _starts_servers(str(file))
            ]
        elif not pods and resource.get("kind") not in SUPPORTING_KINDS:
            parsed.warnings.append(f"The Kubernetes {resource.get('kind')} {_name(resource)} was left out.")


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
    return str(trees.get(kubernetes_object, "metadata", "name") or "")


def _pods(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and isinstance(tree.get("containers"), list):
        yield tree
    elif isinstance(tree, dict):
        for value in tree.values():
            yield from _pods(value)


def _read_pod(
    pod: dict[str, Any], workload: dict[str, Any], objects: list[dict[str, Any]], parsed: ParsedInput
) -> None:
    for keys in pod["containers"]:
        env = _environment(keys, objects)
        command = [_expanded(str(word), env) for word in (*(keys.get("command") or ()), *(keys.get("args") or ()))]
        container = Launch(command, image=str(keys.get("image") or ""), workdir=str(keys.get("workingDir") or ""))
        is_alone = len(pod["containers"]) == 1
        container.name = _name(workload) if is_alone else str(keys.get("name") or "")
        interpolated = set(REFERENCE.findall(str([keys.get("command"), keys.get("args")])))
        container.env = {name: value for name, value in env.items() if name not in interpolated}
        container.mounts = dict(_mounts(keys, pod, objects))
        _publish(container, keys, workload, objects)
        _apply_limits(container, keys)
        container.left_out += _left_out_keys(keys, pod, workload, objects)
        if not Script(parsed).read_container(container):
            parsed.warnings.append(f"The container {keys.get('name')} is not a model server, and was left out.")


def _expanded(text: str, env: dict[str, str]) -> str:
    words.check_length([env.get(name, "") for name in REFERENCE.findall(text)])
    return REFERENCE.sub(lambda match: env.get(match[1], match[0]) if match[1] else "$", text)


def _find_object(objects: list[dict[str, Any]], kind: str, name: Any) -> dict[str, Any]:
    return next((resource for resource in objects if resource.get("kind") == kind and _name(resource) == name), {})


def _environment(keys: dict[str, Any], objects: list[dict[str, Any]]) -> dict[str, str]:
    """Returns the container's environment, with values from ConfigMaps. Secrets are never looked up."""
    env: dict[str, str] = {}
    for source in keys.get("envFrom") or ():
        data = _find_object(objects, "ConfigMap", trees.get(source, "configMapRef", "name")).get("data") or {}
        env |= {str(name): str(value or "") for name, value in data.items()}
    for variable in keys.get("env") or ():
        name = str(variable["name"])
        if "valueFrom" in variable:
            reference = variable["valueFrom"].get("configMapKeyRef") or {}
            data = _find_object(objects, "ConfigMap", reference.get("name")).get("data") or {}
            env[name] = str(data.get(reference.get("key"), unknown(name)))
        else:
            env[name] = _expanded(str(variable.get("value") or ""), env)
    return env


def _mounts(keys: dict[str, Any], pod: dict[str, Any], objects: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yields each mount's path in the container, with its folder on the host or else its volume's name."""
    volumes = {volume["name"]: volume for volume in pod.get("volumes") or ()}
    for mount in keys.get("volumeMounts") or ():
        volume = volumes.get(mount["name"], {})
        claim = _find_object(objects, "PersistentVolumeClaim", trees.get(volume, "persistentVolumeClaim", "claimName"))
        claimed = trees.get(_find_object(objects, "PersistentVolume", trees.get(claim, "spec", "volumeName")), "spec")
        folder = trees.get(claimed or volume, "hostPath", "path") or trees.get(claimed, "local", "path")
        if folder and mount.get("subPath"):
            folder = f"{folder.rstrip('/')}/{mount['subPath']}"
        yield str(mount["mountPath"]), str(folder or mount["name"])


def _publish(container: Launch, keys: dict[str, Any], workload: dict[str, Any], objects: list[dict[str, Any]]) -> None:
    """Records the container's ports on the host. A Service's cluster-only port, which is often 80, is not one."""
    ports = keys.get("ports") or ()
    by_name = {port.get("name"): port.get("containerPort") for port in ports}
    for port in ports:
        if port.get("hostPort"):
            containers.publish_port(container, f"{port['hostPort']}:{port['containerPort']}")
    labels = trees.get(trees.get(workload, "spec", "template") or workload, "metadata", "labels") or {}
    for service in (resource.get("spec") or {} for resource in objects if resource.get("kind") == "Service"):
        if not (service.get("selector") or {"": ""}).items() <= labels.items():
            continue
        for port in service.get("ports") or ():
            inner = by_name.get(port.get("targetPort") or "") or port.get("targetPort") or port["port"]
            if outer := port["port"] if service.get("type") == "LoadBalancer" else port.get("nodePort"):
                containers.publish_port(container, f"{outer}:{inner}")
            elif inner == port["port"]:
                containers.publish_port(container, f"{inner}:{inner}")
            else:
                container.left_out.append(f"its Service's port {port['port']}")


def _apply_limits(container: Launch, keys: dict[str, Any]) -> None:
    for resource, amount in (trees.get(keys, "resources", "limits") or {}).items():
        if resource == "nvidia.com/gpu":
            containers.note_gpu_count(container, str(amount))
        elif resource == "amd.com/gpu":
            container.backend = "rocm"
        else:
            container.left_out.append(f"its limit of {resource}")


def _left_out_keys(
    keys: dict[str, Any], pod: dict[str, Any], workload: dict[str, Any], objects: list[dict[str, Any]]
) -> list[str]:
    left_out = [key for key in keys if key not in IMPORTED_KEYS and not IGNORED_KEYS.fullmatch(key)]
    left_out += [key for key in LEFT_OUT_POD_KEYS if pod.get(key)]
    for source in keys.get("envFrom") or ():
        if not _find_object(objects, "ConfigMap", trees.get(source, "configMapRef", "name")):
            left_out += [
                f"the variables of {reference['name']}" for reference in source.values() if isinstance(reference, dict)
            ]
    if trees.get(workload, "spec", "replicas") not in (None, "1"):
        left_out.append("replicas")
    return left_out
