"""From what was gathered about a host to its plan, with the refusals and the warnings."""

import dataclasses

import pytest

from harness import deployed, situations
from harness.deployed import FILES, host, later, stopped
from harness.situations import facts, header
from llamarig.common.errors import RigError
from llamarig.planning import planner
from llamarig.planning.fit.sizing import Sizes
from llamarig.planning.plan import Scope, compare
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.facts import Listener
from llamarig.protocol.pins import ModelPin, Pins
from llamarig.protocol.spec import Footprint, Kind

SIZES = Sizes(headers={"/m.gguf": header("27b", 8)})
TAKEN = RigError("Port 8080 is taken.")


def plan_for(probed, scope=None, **more):
    return planner.make_plan(deployed.inputs(probed, scope, **{"sizes": SIZES} | more))


def with_specs(probed, **changes):
    """As if its services had been deployed with these fields."""
    services = planner.plan_services(deployed.inputs(probed))
    for name, planned in services.items():
        services[name] = dataclasses.replace(planned, spec=dataclasses.replace(planned.spec, **changes))
    return dataclasses.replace(probed, facts=deployed.after_deploy(probed, services))


@pytest.mark.parametrize(
    ("services", "more", "said"),
    [
        ("a: {model: /gone.gguf}", {}, "a needs /gone.gguf, which is not on the host."),
        ("a: {}", {"port_holders": {"a": TAKEN}}, "Port 8080 is taken."),
    ],
)
def test_an_obstacle_refuses_a_deploy_and_only_warns_a_look(tmp_path, services, more, said):
    probed = deployed.probe(tmp_path, services)
    with pytest.raises(RigError, match=said):
        plan_for(probed, **more)
    assert plan_for(probed, Scope(strict=False), **more).warnings[0].startswith(said)


def test_files_are_not_missed_on_a_host_that_could_not_be_searched(tmp_path):
    assert plan_for(deployed.probe(tmp_path, "a: {}", facts(python=""))).steps()[0] == "install python3"


@pytest.mark.parametrize(
    ("entry", "variables", "said"),
    [
        ("", {}, None),
        ("args: -ngl 99", {}, "a sets n-gpu-layers, and will run on the CPU"),
        ("args: -ngl 0", {}, None),
        ("env: {LLAMA_API_KEY: sesame}", {}, None),
        ("env: {LLAMA_API_KEY: sesame}", {"rig_bind": "127.0.0.1"}, "a has LLAMA_API_KEY, so it will refuse"),
        ("env: {LLAMA_API_KEY: sesame}, engine: {image: lab/server}", {}, "a: in a container, LLAMA_API_KEY carries"),
        ("", {"rig_api_key": False}, "a takes requests from the whole network without a key."),
        ("", {"rig_api_key": False, "rig_bind": "10.0.0.5"}, None),
        ("args: --embeddings --pooling mean -ub 64 -c 512", {}, "a has room for inputs of 512 tokens"),
        ("model: /other.gguf", {}, "llamarig cannot tell whether a fits."),
        ("args: --mlock, runtime: process", {}, "a asks for mlock, and this host limits locked memory"),
        ("args: --mlock", {}, None),  # provisioning raises the limit
    ],
)
def test_warnings(tmp_path, entry, variables, said):
    probed = deployed.probe(tmp_path, f"a: {{{entry}}}", facts(paths=FILES, memlock_mib=8), **variables)
    warnings = plan_for(probed).warnings
    assert [warning[: len(said or "")] for warning in warnings] == ([said] if said else [])


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(RigError, match="needs a drafter"):
        plan_for(deployed.probe(tmp_path, "a: {args: --spec-type draft-simple}"))
    too_large = deployed.probe(tmp_path, "a: {args: -c 512}", facts(paths=FILES, total_mib=4000))
    with pytest.raises(RigError, match="a does not fit"):
        plan_for(too_large)
    assert list(plan_for(too_large, Scope(force=True)).start) == ["a"]


@pytest.mark.parametrize(
    ("entry", "has_a_gateway", "slots"),
    [("{}", False, "1"), ("{}", True, None), ("{args: -np 3}", False, "3"), ("{args: --kv-unified}", False, None)],
)
def test_a_server_that_no_gateway_guards_gets_one_slot_unless_its_entry_says(tmp_path, entry, has_a_gateway, slots):
    probed = deployed.probe(tmp_path, f"a: {entry}", facts("3090", paths=FILES))
    probed = dataclasses.replace(probed, lab_has_a_gateway=has_a_gateway)
    first = plan_for(probed)
    assert first.services["a"].spec.flags.get("--parallel") == slots
    # A gateway that comes or goes later restarts nothing.
    later = dataclasses.replace(
        probed, facts=deployed.after_deploy(probed, first.services), lab_has_a_gateway=not has_a_gateway
    )
    request = deployed.inputs(later).requests["a"]
    again = planner.request_for(request.service, request.choice, Pins(), None, later)
    assert planner.make_plan(planner.Inputs(later, Scope(), {"a": again})).is_empty


def test_the_caches_are_chosen_once_and_a_second_plan_is_empty(tmp_path):
    probed = deployed.probe(tmp_path, "a: {args: --ctx-checkpoints 2}", facts("3090", paths=FILES))
    first = plan_for(probed)
    spec = first.services["a"].spec
    assert spec.launch.argv[-6:] == ["--ctx-checkpoints", "2", "--parallel", "1", "--cache-ram", "8192"]
    assert spec.footprint.gpu_weights_mib == 8192
    probed = dataclasses.replace(probed, facts=deployed.after_deploy(probed, first.services))
    request = deployed.inputs(probed).requests["a"]
    again = planner.request_for(request.service, request.choice, Pins(), None, probed)
    assert planner.make_plan(planner.Inputs(probed, Scope(), {"a": again})).is_empty


CHOSEN = {"cache-ram": "512", "ubatch-size": "4096"}
ANOTHER_MODEL = Pins(models={"model": ModelPin("o/r", "o/r", "2", [])})


@pytest.mark.parametrize(
    ("now", "pins", "kept", "keeps_footprint"),
    [
        ("a: {}", Pins(), ["cache-ram", "ubatch-size"], True),
        ("a: {}", ANOTHER_MODEL, ["cache-ram"], True),
        ("a: {args: -c 512}", Pins(), ["cache-ram"], False),
        ("a: {args: --cache-ram 0}", Pins(), [], False),
    ],
)
def test_what_stays_of_earlier_choices(tmp_path, now, pins, kept, keeps_footprint):
    before = with_specs(deployed.probe(tmp_path, "a: {}"), chosen=CHOSEN, footprint=Footprint(1))
    probed = deployed.probe(tmp_path, now, before.facts)
    request = deployed.inputs(probed).requests["a"]
    found = planner.request_for(request.service, request.choice, pins, None, probed)
    assert (list(found.chosen), found.footprint) == (kept, Footprint(1) if keeps_footprint else None)


@pytest.mark.parametrize("cards", ["", "3090"])
def test_a_missing_footprint_is_added_without_a_restart(tmp_path, cards):
    plan = plan_for(with_specs(deployed.probe(tmp_path, "a: {}", facts(cards, paths=FILES))))
    assert (plan.adjust, plan.activates) == (["a"], False)


@pytest.mark.parametrize(
    ("before", "since", "now", "listener", "blocked"),
    [
        ("", [], "a: {}", Listener("127.0.0.1", 8080), ["a"]),
        ("", [], "a: {}", Listener("127.0.0.1", 8081), []),
        ("a: {}", [], "a: {args: -c 512}", Listener("0.0.0.0", 8080), []),  # it is its own
        ("a: {}", [], "b: {model: /other.gguf}", Listener("0.0.0.0", 8080), []),
        ("a: {}", [stopped("a")], "b: {model: /other.gguf}", Listener("0.0.0.0", 8080), ["b"]),
    ],
)
def test_ports(tmp_path, before, since, now, listener, blocked):
    probed = later(tmp_path, before, [*since, host(listeners=[listener])], now)
    plan = compare(planner.plan_services(deployed.inputs(probed)), probed, Scope())
    assert [spec.name for spec in planner.blocked_ports(plan, probed)] == blocked


@pytest.mark.parametrize(
    ("binary", "there"), [("/bin/rpc-server", {}), ("/bin/ggml-rpc-server", {"/bin/ggml-rpc-server": "1"})]
)
def test_a_model_and_its_rpc_worker(tmp_path, binary, there):
    main = {"rig_services": {"a": deployed.USUAL | {"rpc": ["lender"]}}}
    project = situations.project(tmp_path, {"main": main, "lender": {"rig_rpc": {"bind": "10.0.0.2"}}})

    def plan_of(name):
        probed = ProbedHost(project.host(name), facts(paths=FILES | there), project.catalogue.engines, "")
        return plan_for(probed, Scope(strict=False))

    lender, borrower = plan_of("lender"), plan_of("main")
    worker = lender.services["rpc:main:a"].spec
    assert (worker.kind, worker.launch.argv) == (Kind.RPC_WORKER, [binary, "--host", "10.0.0.2", "--port", "50052"])
    assert "--rpc 10.0.0.2:50052" in " ".join(borrower.services["a"].spec.launch.argv)
    for plan in (lender, borrower):
        assert "RPC has no authentication. Whoever reaches 10.0.0.2:50052" in " ".join(plan.warnings)
