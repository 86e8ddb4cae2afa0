"""Two hosts behind the gateway, used through the official clients."""

import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from harness import ggufs, machines, parts, templates
from harness.project import ENDLESS, Project, answers, eventually, http, service
from llamarig.protocol.names import Names

pytestmark = pytest.mark.xdist_group("gateway")  # they share one lab, and each leaves it as it found it

ASK = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def lab(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    embedder = ggufs.encoder("sentence-transformers/all-MiniLM-L6-v2")
    server, model = machines.inside(parts.server()), machines.inside(parts.model())
    image = machines.ready()
    with machines.Machine(network, folder / "a", image) as a, machines.Machine(network, folder / "b", image) as b:
        project = Project(folder / "project")
        project.hosts["a"] = a.variables(
            rig_gateway={"port": 8000, "max_body_mib": 24, "wait": 30},
            rig_services={"chat": service(server, model, 8080)},
        )
        project.hosts["b"] = b.variables(
            rig_services={"chat": service(server, model, 8080), "lab/only:1": service(server, model, 8081)}
        )
        project.services("b")["embed"] = service(server, machines.inside(embedder), 8082, {"embeddings": True})
        (project.root / "strict.jinja").write_text(templates.STRICT)
        project.services("b")["lab/only:1"]["args"] |= {
            "jinja": True,
            "chat-template-file": "strict.jinja",
            "api-prefix": "/llm",
        }
        project.run("deploy --host all")
        project.machines = {"a": a, "b": b}
        project.url = f"http://{a.address}:8000"
        project.key = project.run("key add laptop").out.strip()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NO_PROXY", "*")
            yield project


def client(lab, key=None):
    return openai.OpenAI(base_url=f"{lab.url}/v1", api_key=key or lab.key, max_retries=0, timeout=90)


def stream(lab, model="chat", tokens=8, key=None, **more):
    return client(lab, key).chat.completions.create(
        model=model, messages=ASK, max_tokens=tokens, temperature=0, stream=True, **more
    )


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def times_logged(lab, host, service, text):
    box = lab.machines[host]
    return len(box.search(f"grep '{text}' {Names(box.rig_root).log(service)}"))


def requests_seen(lab, host):
    return times_logged(lab, host, "chat", "processing task")


def wait_until_well(lab):
    eventually(lambda: lab.run("status", None).status == 0, 60)


def test_every_route_through_the_official_clients(lab):
    api = client(lab)
    assert [model.id for model in api.models.list()] == ["chat", "embed", "lab/only:1"]
    assert "Paris" in text_of(stream(lab)) and "Paris" in text_of(stream(lab, "lab/only:1"))
    completion = api.completions.create(model="chat", prompt="The capital of France is", max_tokens=4, temperature=0)
    assert "Paris" in completion.choices[0].text
    assert len(api.embeddings.create(model="embed", input="Hello").data[0].embedding) == 384
    events = api.responses.create(
        model="chat", input=ASK[0]["content"], max_output_tokens=8, temperature=0, stream=True
    )
    assert "Paris" in "".join(event.delta for event in events if event.type == "response.output_text.delta")
    claude = anthropic.Anthropic(base_url=lab.url, api_key=lab.key, max_retries=0)
    with claude.messages.stream(model="chat", messages=ASK, max_tokens=8, extra_body={"temperature": 0}) as events:
        assert "Paris" in "".join(events.text_stream)


def test_what_works_on_a_servers_own_port_works_through_the_gateway(lab):
    def post(path, **body):
        return http("POST", lab.url + path, lab.key, json={"model": "lab/only:1"} | body)

    assert (
        "Paris" in post("/completion", prompt="The capital of France is", n_predict=4, temperature=0).json()["content"]
    )
    assert post("/detokenize", tokens=post("/tokenize", content="Hello").json()["tokens"]).json()["content"] == "Hello"
    assert http("GET", f"{lab.url}/props?model=lab/only:1", lab.key).json()["model_alias"] == "lab/only:1"
    assert "Infill is not supported" in post("/infill", input_prefix="a", input_suffix="b").text  # the server's words
    form = {"data": {"model": "chat"}, "files": {"file": ("a.wav", b"RIFF")}}
    assert "audio" in http("POST", f"{lab.url}/v1/audio/transcriptions", lab.key, **form).json()["error"]["message"]
    assert client(lab).models.retrieve("lab/only:1").meta == {"n_ctx": 512}


def test_aliases_and_a_default_model_come_and_go_with_no_restart(lab):
    pid, gateway, entry = lab.status("lab/only:1", "b")["pid"], lab.hosts["a"]["rig_gateway"], lab.services("b")
    entry["lab/only:1"]["aliases"] = ["embed"]
    try:
        assert "A name must mean one model" in lab.run("deploy --host b", 2).err
        entry["lab/only:1"]["aliases"], gateway["default_model"] = ["gpt-4o"], "gpt-4"
        assert "Did you mean 'gpt-4o'" in lab.run("deploy --host a", 2).err
        gateway["default_model"] = "gpt-4o"
        assert "give the gateway its new settings" in lab.report("plan --host a")["steps"]
        lab.run("deploy --host all")
        assert "gpt-4o" in [model.id for model in client(lab).models.list()]
        assert [next(stream(lab, name)).model for name in ("gpt-4o", "unknown")] == ["lab/only:1"] * 2
    finally:
        del entry["lab/only:1"]["aliases"]
        gateway.pop("default_model", None)
        lab.run("deploy --host all")
    assert lab.status("lab/only:1", "b")["pid"] == pid and not answers(lab.url, lab.key, "gpt-4o")


def test_a_key_can_be_limited(lab):
    assert "Did you mean 'embed'" in lab.run("key add guest --models embd", 2).err
    key = lab.report("key add guest --models embed --until 2999-12-31")["key"]
    with pytest.raises(openai.PermissionDeniedError):
        stream(lab, key=key)
    limits = lab.report("key limit guest --models all --requests 2")["keys"]["guest"]
    assert (limits["models"], limits["at_once"], limits["last_day"]) == (None, 2, "2999-12-31")
    assert answers(lab.url, key, "chat")
    lab.run("key revoke guest")


@pytest.mark.parametrize(
    "before", ["x" * 20_000_000, json.loads('{"model":' * 60 + '"embed \\" }"' + "}" * 60)], ids=["large", "deep"]
)
def test_model_may_come_last(lab, before):
    reply = http(
        "POST",
        f"{lab.url}/v1/chat/completions",
        lab.key,
        json={"metadata": before, "messages": ASK, "max_tokens": 1, "model": "lab/only:1"},
    )
    assert reply.json()["model"] == "lab/only:1"


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("/v1/chat/completions", {"model": "nope"}, 404, "model_not_found"),
        ("/v1/chat/completions", {"messages": []}, 400, "missing_model"),
        ("/v1/chat/completions", {"pad": "x" * (25 << 20) + "x", "model": "chat"}, 413, "request_too_large"),
        ("/slots", {"model": "chat"}, 404, "not_found"),
        ("/props", {"model": "chat"}, 405, "method_not_allowed"),
    ],
    ids=range(5),
)
def test_errors_are_openai_style(lab, path, body, status, code):
    reply = http("POST", lab.url + path, lab.key, json=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)


def test_keys_take_effect_at_once_are_counted_and_cut_no_stream(lab):
    pid = lab.status("chat", "a")["pid"]
    running = stream(lab, tokens=120, extra_body=ENDLESS)
    next(running)
    key = lab.report("key add tablet")["key"]
    assert [chunk.choices[0].finish_reason for chunk in running][-1] == "length"
    assert answers(lab.url, key, "chat") and http("GET", f"{lab.url}/v1/models", headers={"x-api-key": key}).ok
    assert lab.report("key list")["keys"]["tablet"]["requests"] == 2
    lab.run("key revoke tablet")
    with pytest.raises(openai.AuthenticationError):
        stream(lab, key=key)
    assert lab.status("chat", "a")["pid"] == pid and lab.report("key list")["keys"]["laptop"]["requests"] > 0
    assert not lab.machines["a"].search(f"grep -rl -e {key} -e {lab.key} /home/rig")


def test_follow_ups_stay_with_their_replica_and_a_busy_one_is_passed_over(lab):
    before = {host: requests_seen(lab, host) for host in "ab"}
    for _ in range(4):
        text_of(stream(lab))
    assert sorted(requests_seen(lab, host) - before[host] for host in "ab") == [0, 4]

    before = {host: requests_seen(lab, host) for host in "ab"}
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: text_of(stream(lab, tokens=30, extra_body=ENDLESS)), range(4)))
    assert all(requests_seen(lab, host) > before[host] for host in "ab")


def test_a_client_that_leaves_frees_its_slot(lab):
    before = times_logged(lab, "b", "lab/only:1", "cancel task")
    running = stream(lab, "lab/only:1", 450, extra_body=ENDLESS)
    next(running)
    running.close()
    eventually(lambda: times_logged(lab, "b", "lab/only:1", "cancel task") > before)
    assert answers(lab.url, lab.key, "lab/only:1")


def test_no_request_fails_while_replicas_and_a_lone_model_restart(lab):
    done = threading.Event()

    def ask(model):
        texts = []
        while not done.wait(0.3):
            texts.append(text_of(stream(lab, model)))
        return texts

    for host, name in (("a", "chat"), ("b", "chat"), ("b", "lab/only:1")):
        lab.services(host)[name]["args"]["top-k"] = 9
    lab.services("b")["lab/only:1"]["args"] |= {"parallel": 2, "ctx-size": 1024}
    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(ask, model) for model in ("chat", "chat", "lab/only:1")]
        try:
            lab.run("deploy --host all")
        finally:
            done.set()
    for each in asking:
        assert each.result() and all("Paris" in text for text in each.result())


def test_failover_and_a_stopped_model(lab):
    for host in "ab":
        pid = lab.status("chat", host)["pid"]  # until it is gone, its port still takes requests, which fail with it
        lab.machines[host].sh(f"kill -KILL {pid}; timeout 10 tail --pid={pid} --sleep-interval=0.005 -f /dev/null")
        assert answers(lab.url, lab.key, "chat")
        eventually(lambda: lab.status("chat", host)["state"] == "healthy")  # noqa: B023
    lab.run("stop --host b --service embed")
    try:
        reply = http("POST", f"{lab.url}/v1/embeddings", lab.key, json={"model": "embed", "input": "x"})
    finally:
        lab.run("start --host b --service embed")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "model_unavailable")


def test_connect_warns_of_a_strict_template_on_another_host(lab):
    warned = [name for name, each in lab.report("connect")["services"].items() if each["warnings"]]
    assert warned == ["lab/only:1"]


def test_the_settings_of_connect_work(lab):
    found = lab.report("connect --service chat")["services"]["chat"]
    env = lab.env | {"LLAMARIG_API_KEY": lab.key}
    settings = found["clients"]
    assert found["context"] == 512
    curl = settings["curl"].replace('"messages"', '"max_tokens": 4, "messages"')
    assert "assistant" in parts.run("sh", "-c", curl, env=env)
    assert parts.run(lab.program[0].replace("bin/llamarig", "bin/python"), "-c", settings["openai"], env=env).strip()
    opencode = json.loads(settings["opencode"].partition("\n")[2])
    assert opencode["provider"]["llamarig"]["models"]["chat"]["limit"]["context"] == 512
    claude_code = f"{settings['claude-code']}\necho $ANTHROPIC_BASE_URL $ANTHROPIC_AUTH_TOKEN"
    assert parts.run("sh", "-c", claude_code, env=env).split() == [lab.url, lab.key]


def test_connect_gives_one_configuration_for_all_models_and_the_right_kind_for_each(lab):
    found = lab.report("connect")
    opencode = json.loads(found["clients"]["opencode"].partition("\n")[2])
    assert list(opencode["provider"]["llamarig"]["models"]) == ["chat", "lab/only:1"]
    assert lab.run("connect").out.count("opencode.json") == 1
    embedding = found["services"]["embed"]["clients"]
    assert list(embedding) == ["curl", "openai"]
    env = lab.env | {"LLAMARIG_API_KEY": lab.key}
    assert len(json.loads(parts.run("sh", "-c", embedding["curl"], env=env))["data"][0]["embedding"]) == 384
    assert len(json.loads(parts.run(sys.executable, "-c", embedding["openai"], env=env))) == 384


def test_an_upgrade_cuts_no_stream_and_one_that_cannot_start_changes_nothing(lab, tmp_path):
    source = shutil.copytree(parts.REPO, tmp_path / "next", ignore=shutil.ignore_patterns(".*", "tests")) / "src"
    main, pid = source / "llamarig/agent/gateway/main.py", lab.status("rig-gateway", "a")["pid"]
    sound = main.read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(lab.env, "PYTHONPATH", str(source))
        main.write_text("raise SystemExit('This release is broken.')")
        assert "This release is broken" in lab.run("deploy --host a", 1).err
        assert lab.status("rig-gateway", "a")["pid"] == pid and answers(lab.url, lab.key, "chat")
        main.write_text(f"{sound}# The next release.\n")
        running = stream(lab, "lab/only:1", 450, extra_body=ENDLESS)
        next(running)
        assert "start rig-gateway: llamarig has changed" in lab.run("deploy --host a").out
        assert [chunk.choices[0].finish_reason for chunk in running][-1] == "length"
    lab.run("deploy --host a")
    gateway = lab.status("rig-gateway", "a")
    assert gateway["pid"] != pid and gateway["restarts"] == 0
    assert eventually(lambda: len(lab.machines["a"].processes(" gateway --host")) == 1)

    lab.machines["a"].sh(f"kill -KILL {gateway['pid']}")  # systemd has taken it for the unit's main process
    eventually(lambda: lab.status("rig-gateway", "a")["restarts"] == 1)
    wait_until_well(lab)
    assert "no rollback" in lab.run("rollback --host a --service rig-gateway", 2).err


def test_tls_a_refused_configuration_and_a_reboot(lab):
    a = lab.machines["a"]
    a.sh(
        f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -addext subjectAltName=IP:{a.address}"
        " -keyout key.pem -out cert.pem",
        "rig",
    )
    gateway = lab.hosts["a"]["rig_gateway"]
    gateway["tls"] = {"certificate": "~/cert.pem"}
    try:
        assert "cannot use ~/cert.pem" in lab.run("deploy --host a", 1).err and answers(lab.url, lab.key, "chat")
        gateway["tls"]["key"] = "~/key.pem"
        lab.run("deploy --host a")
        a.reboot()
        wait_until_well(lab)
        assert http("GET", f"https://{a.address}:8000/v1/models", lab.key, verify=a.root / "home/rig/cert.pem").ok
    finally:
        del gateway["tls"]
        lab.run("deploy --host a")
