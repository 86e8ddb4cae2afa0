"""connect and key."""

import sys

from invoke.context import Context

from llamarig.common.errors import InputError, suggest
from llamarig.tasks import terminal
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.task_run import TaskRun

KEY_ACTIONS = ("add", "limit", "list", "replace", "revoke")
ADD_TO_A_HOST = "key add --direct --stdin --host NAME"


@task(
    host="Whose models; by default, the gateway's.",
    client="Only this one: curl, openai, claude-code, codex, opencode or open-webui.",
    direct="Go straight to the servers, even on the gateway's host.",
)
def connect(
    _: Context, host: str = "", service: str = "", client: str = "", direct: bool = False, json: bool = False
) -> None:
    """Print settings for curl, the OpenAI SDK, Claude Code, Codex, opencode and Open WebUI.

    Example: invoke connect --service qwen3.6-35b --client opencode
    """
    from llamarig.connections.session import Session
    from llamarig.protocol import clients
    from llamarig.protocol.reports.gateway import Connections
    from llamarig.tasks.views import gateway as views
    from llamarig.workflows.gateway import connect as workflow

    if client and client not in clients.CLIENTS:
        raise InputError(f"There is no client '{client}'.", suggest(client, clients.CLIENTS))

    def gather(session: Session) -> Connections:
        return clients.connections(workflow.endpoints(session, service, direct), client)

    run = TaskRun("connect", host, json=json)
    run.default_to_gateways(required=False)
    run.report(gather, views.settings)


@task(
    positionals=("action", "name"),
    action="add, limit, list, replace or revoke.",
    host="The gateway's host, where there are several; with --direct, any host.",
    name="Whose key.",
    models="For add and limit: the models that it may use, as a comma list; or all.",
    requests="For add and limit: how many it may have in progress at once; or any.",
    until="For add and limit: its last day, as YYYY-MM-DD; or never.",
    admin="For add and limit: on the page, it sees the whole lab, and may load, unload and pause.",
    no_admin="For limit: no longer.",
    stdin="For add and replace: take a key that clients have already from standard input, instead of making one.",
    direct="With replace or add --stdin, and no name: the key of the host's own servers, and not one to the gateway.",
)
def key(
    context: Context,
    action: str | None = None,
    name: str | None = None,
    host: str = "",
    json: bool = False,
    models: str | None = None,
    requests: str | None = None,
    until: str | None = None,
    stdin: bool = False,
    direct: bool = False,
    admin: bool = False,
    no_admin: bool = False,
) -> None:
    """Give a person a key to the gateway, limit it, list the keys, or replace or revoke one. It takes effect at once.

    Example: invoke key add laptop
    """
    from llamarig.tasks.views import gateway as views
    from llamarig.workflows.gateway import keys

    action, person = action or "list", name or ""
    if action not in KEY_ACTIONS:
        raise InputError(f"`key` cannot {action}.", suggest(action, KEY_ACTIONS))
    limits = keys.parse_limits(models, requests, until, admin, no_admin)
    if stdin and action not in ("add", "replace"):
        raise InputError(f"`key {action}` reads no key.", "Leave --stdin out.")
    if direct:
        if not (stdin or action == "replace") or person or limits.specified or is_dry(context):
            raise InputError(
                "A host's key can be added or replaced. It has no name, no limits and no dry run.",
                f"To add one: {ADD_TO_A_HOST}. To replace them all: key replace --direct --host NAME",
            )
        host_key = keys.parse_key(_read_key()) if stdin else ""
        change = keys.replace_host_key if action == "replace" else keys.add_host_key
        TaskRun("key", host, json=json).change(lambda session: change(session, host_key))
        return
    if action != "list" and (not person or is_dry(context)):
        for_a_host = ". For a host's own key: key replace --direct" if action == "replace" else ""
        raise InputError(
            f"`key {action}` needs a name, and has no dry run.", f"For example: key {action} laptop{for_a_host}"
        )
    if action == "limit" and not limits.specified:
        raise InputError("`key limit` needs a limit.", "Give --models, --requests, --until, --admin or --no-admin.")
    if action in ("list", "replace", "revoke") and limits.specified:
        raise InputError(f"`key {action}` takes no limits.", f"To change them: key limit {person or 'NAME'} ...")
    run = TaskRun("key", host, json=json, steps_to_stderr=True)  # scripts take all of standard output for the key
    run.default_to_gateways(other_remedy=f"For a host's own servers: {ADD_TO_A_HOST}")
    if action == "replace":
        replacement = keys.create(person, keys.parse_key(_read_key()) if stdin else "")
        if stdin:  # the user has the key already, so it is not printed
            run.report(lambda session: keys.limit(session, keys.replace(session, replacement).name, limits), views.keys)
        else:
            run.report(lambda session: keys.replace(session, replacement), views.new_keys)
    elif stdin:
        adopted = keys.create(person, keys.parse_key(_read_key()))
        run.report(lambda session: keys.adopt(session, adopted, limits), views.keys)
    elif action == "add":
        new_key = keys.create(person)  # the same for every gateway
        run.report(lambda session: keys.add(session, new_key, limits), views.new_keys)
    elif action == "limit":
        run.report(lambda session: keys.limit(session, person, limits), views.keys)
    elif action == "revoke":
        run.report(lambda session: keys.revoke(session, person), views.revoked_keys)
    else:
        run.report(keys.listing, views.keys)


def _read_key() -> str:
    from llamarig.config import yamlfile

    if sys.stdin.isatty():
        return terminal.secret("The key") or ""
    return yamlfile.decode(sys.stdin.buffer.read(yamlfile.MAX_BYTES + 1), "standard input")
