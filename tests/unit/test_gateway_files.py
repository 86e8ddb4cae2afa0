"""HAProxy's files, from a registry. tests/hosts/test_gateway.py has the real HAProxy run them."""

import dataclasses
import json
import re

import pytest

from llamarig.agent.gateway import rendering
from llamarig.protocol.gateway import Key, Registry, Replica, Settings

SETTINGS = Settings("0.0.0.0", 8000, max_body_mib=24, wait=30)


def replica(name="chat", **more):
    return Replica(**{"name": name, "address": "10.0.0.2", "port": 8080} | more)


def rendered(hosts, settings=SETTINGS):
    return rendering.files(Registry(hosts=hosts), settings)


def routes(files):
    """Each model, with the addresses that its requests can reach, followed through the sections as HAProxy would."""
    parts = re.findall(r"^(?:backend|listen) (\S+)\n((?: .*\n)+)", files["haproxy.cfg"], re.MULTILINE)
    sections, found = dict(parts), {}
    for model, route in map(str.split, files["models.map"].splitlines()):
        if route == "stopped":
            found[model] = "stopped"
            continue
        servers = re.findall(r"server (replica-\w+) ", sections[route])
        found[model] = [re.search(r"server replica '(\S+)'", sections[each])[1] for each in servers]
    return found


@pytest.mark.parametrize(
    ("hosts", "expected", "listed"),
    [
        ({}, {}, []),
        ({"a": [replica()]}, {"chat": ["10.0.0.2:8080"]}, ["chat"]),
        (
            {"a": [replica()], "b": [replica(address="10.0.0.3")]},
            {"chat": ["10.0.0.2:8080", "10.0.0.3:8080"]},
            ["chat"],
        ),
        ({"a": [replica(stopped=True)], "b": [replica(address="10.0.0.3")]}, {"chat": ["10.0.0.3:8080"]}, ["chat"]),
        ({"a": [replica()], "b": [replica(stopped=True)]}, {"chat": ["10.0.0.2:8080"]}, ["chat"]),
        ({"a": [replica(stopped=True)]}, {"chat": "stopped"}, []),
        (
            {"a": [replica("lab/z:1"), replica("embed", port=8081)]},
            {"lab/z:1": ["10.0.0.2:8080"], "embed": ["10.0.0.2:8081"]},
            ["embed", "lab/z:1"],
        ),
        ({"a": [replica(address="[fd00::2]")]}, {"chat": ["fd00::2:8080"]}, ["chat"]),
    ],
)
def test_where_each_model_is_routed_and_which_are_listed(hosts, expected, listed):
    files = rendered(hosts)
    assert routes(files) == expected
    assert [model["id"] for model in json.loads(files["models.json"])["data"]] == listed


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, "set-header authorization 'Bearer none'\n"),
        ({"key": "sesame"}, "set-header authorization 'Bearer sesame'\n"),
        ({"key": "100% #$HOME"}, "'Bearer 100%% #$HOME'\n"),
        ({"key": "it's\nnext"}, "'Bearer it'\\x27's'\\x0a'next'\n"),
        ({}, " maxconn 0 "),
        ({"slots": 4}, " maxconn 4 "),
        ({"prefix": "/a%20b", "health": "/ready"}, "httpchk GET '/a%20b/ready'\n"),
        ({"prefix": "/a%20b"}, "set-path '/a%%20b%[req.hdr(x-rig-path)]'\n"),
        ({}, " init-addr libc,none\n"),
        ({"tls": True}, " init-addr libc,none ssl verify none\n"),
    ],
)
def test_a_replicas_section(fields, text):
    assert text in rendered({"a": [replica(**fields)]})["haproxy.cfg"]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, "    bind 0.0.0.0:8000\n"),
        ({"tls_files": ["cert.pem"]}, "    bind 0.0.0.0:8000 ssl crt services/rig-gateway/tls.pem alpn http/1.1\n"),
        ({"max_body_mib": 2}, "req.body_size gt 2097152 "),
        ({"max_body_mib": 2}, "tune.bufsize 3145728\n"),  # with room for the headers
        ({"wait": 12.0}, "lua.wait_for_replica 12\n"),
    ],
)
def test_the_settings(fields, text):
    assert text in rendered({}, dataclasses.replace(SETTINGS, **fields))["haproxy.cfg"]


def test_every_error_is_json_in_openais_shape():
    errors = re.findall(r"status ([45]\d\d) content-type application/json string '(.*?)'", rendered({})["haproxy.cfg"])
    codes = {(int(status), json.loads(body)["error"]["code"]) for status, body in errors}
    assert codes == {
        (400, "bad_request"),
        (400, "missing_model"),
        (401, "invalid_api_key"),
        (404, "not_found"),
        (404, "model_not_found"),
        (405, "method_not_allowed"),
        (408, "timeout"),
        (413, "request_too_large"),
        *((status, "model_unavailable") for status in (500, 502, 503, 504)),
    }


def test_a_key_changes_only_the_map_of_keys_which_spells_it_as_haproxy_does():
    without = rendered({"a": [replica()]})
    with_key = rendering.files(Registry(hosts={"a": [replica()]}, keys={"laptop": Key("ab12", 0)}), SETTINGS)
    assert with_key == without | {"keys.map": "AB12 laptop\n"}
