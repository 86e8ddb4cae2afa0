"""plan, deploy, try, provision and destroy."""

from invoke.context import Context

from llamarig.common.errors import InputError, suggest
from llamarig.tasks import interrupts, terminal
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.task_run import TaskRun, print_json

FORCE = "Go on although a model does not fit, bring back what a rollback undid, and hash the downloaded models again."
REPLACE = "Take over from a server of your own: its unit, its container or its PID; a comma list."


@task(force=FORCE, replace=REPLACE)
def plan(
    _: Context,
    host: str = "all",
    service: str = "",
    force: bool = False,
    offline: bool = False,
    json: bool = False,
    take_over: bool = False,
    replace: str = "",
) -> None:
    """Show what `deploy` would do, and why. It changes nothing.

    Example: invoke plan --host spark
    """
    from llamarig.planning.plan import Scope
    from llamarig.tasks.views import deploy as views
    from llamarig.workflows.deploy import preview

    run = TaskRun("plan", host, service, json, offline, take_over=take_over)
    scope = Scope(service, force, replace=_parse_replace(run, replace))
    run.report(lambda session: preview.report(session, scope), views.plans)


@task(
    force=FORCE,
    replace=REPLACE,
    prepare="Only provision, build and download. Nothing is stopped or started.",
    compare="Use the gate for updates: a changed service must compute the same, as fast, with as much context.",
)
def deploy(
    context: Context,
    host: str = "",
    service: str = "",
    force: bool = False,
    take_over: bool = False,
    json: bool = False,
    prepare: bool = False,
    replace: str = "",
    compare: bool = False,
) -> None:
    """Provision, build, download, and start what the inventory says.

    It keeps the versions in llamarig.lock; `rebuild` and `refresh` move those. A new server must pass
    its gate, a set of test requests, or the one before it comes back.

    Example: invoke deploy --host spark
    """
    if is_dry(context):
        plan.body(context, host, service, force, take_over=take_over, json=json, replace=replace)
        return
    run = TaskRun("deploy", host, service, json, take_over=take_over)
    run.lab.connect_early(run.hosts)

    from llamarig.planning.plan import Scope
    from llamarig.workflows.deploy import deploy as workflow

    scope = Scope(service, force, compare=compare, replace=_parse_replace(run, replace))
    action = workflow.prepare if prepare else workflow.deploy
    run.recap(action(run.lab, run.hosts, scope))


@task(
    "try",
    positionals=("model", "host"),
    dry=False,
    after_ctrl_c="The host ends what it had begun. A download continues where it stopped.",
    model="A repository with or without its quant, a Hub URL, a GGUF here or on the host, or a role.",
    host="Where to serve it.",
    keep="Once it answers, write it down as a role and a service of this name.",
    args='llama-server\'s flags, as in --args="-c 32768 -ctk q8_0".',
    engine="One that `roles` lists, or the path of a llama-server on the host. llama.cpp by default.",
    force="Go on although it does not fit.",
    ref="A branch, tag, commit, image tag or conda spec of the engine, or latest. By default, what the host has.",
)
def try_(
    _: Context,
    model: str | None = None,
    host: str | None = None,
    keep: str = "",
    args: str = "",
    engine: str = "",
    force: bool = False,
    json: bool = False,
    ref: str = "",
) -> None:
    """Serve a model in the memory that is free, until Ctrl-C. No service is touched, and no file need be written.

    Example: invoke try unsloth/Qwen3.6-27B-GGUF:Q4_K_M --host spark
    """
    from llamarig.protocol.reports import ByService
    from llamarig.workflows.deploy import try_model

    if not model:
        raise InputError("`try` needs a model.", "`fit --model REPO` shows which of a repository's quants fit.")
    run = TaskRun("try", host or "", json=json)
    options = try_model.TryOptions(model, args, engine, keep, force, ref)
    with try_model.serving(run.lab, run.one_host("`try`"), options) as tryout:
        terminal.stop_bars()
        endpoint = tryout.endpoint
        with interrupts.exit_on_ctrl_c("It ends now. What was built and downloaded for it stays until `prune`."):
            if json:
                print_json({"hosts": {tryout.session.host.name: ByService({endpoint.model: endpoint})}})
            context = f", with {endpoint.context} tokens of context" if endpoint.context else ""
            terminal.line(f"\n{model} answers at {endpoint.url}{context}. Ctrl-C ends it.", colour="green", stderr=json)
            tryout.wait()


@task()
def provision(context: Context, host: str = "", service: str = "", json: bool = False) -> None:
    """Install what a host's services need, and start none of them.

    Example: invoke provision --host spark
    """
    from llamarig.planning.plan import Scope
    from llamarig.workflows.deploy import deploy as workflow

    if is_dry(context):
        plan.body(context, host, service, json=json)
        return
    run = TaskRun("provision", host, service, json)
    run.recap(workflow.provision(run.lab, run.hosts, Scope(service)))


@task(
    yes="Do it without asking.",
    models="Delete the downloaded models too.",
    keys="Delete the API key and everyone's key to the gateway too.",
    forget="For a machine that is gone: only drop it from llamarig.lock and the gateway. It is not reached.",
)
def destroy(
    context: Context,
    host: str = "",
    service: str = "",
    yes: bool = False,
    models: bool = False,
    keys: bool = False,
    take_over: bool = False,
    json: bool = False,
    forget: bool = False,
) -> None:
    """Remove a host's services, and all else that llamarig made there but models and keys. --dry only lists them.

    Example: invoke destroy --host spark --yes
    """
    from llamarig.workflows.deploy.destroy import Destruction

    run = TaskRun("destroy", host, service, json, take_over=take_over)
    if forget:
        if service or models or keys:
            raise InputError("--forget changes nothing on the host.", "Leave out --service, --models and --keys.")
        _forget(run, host, yes, is_dry(context))
        return
    work = Destruction(service, models, keys)
    targets = f"{service or 'all services'} from {', '.join(target.name for target in run.hosts)}"
    if service and (models or keys):
        raise InputError(
            "--models and --keys are for a whole host.", "Remove the service from the inventory, and run `prune`."
        )
    if is_dry(context):
        run.recap(run.on_hosts(work.preview), as_text=False)
        return
    if not yes:
        run.on_hosts(work.preview)
        if not terminal.confirm(f"Remove {targets}?"):
            raise InputError(f"This would remove {targets}.", "Add --yes to do it.")
    run.change(work.run)


def _forget(run: TaskRun, host: str, yes: bool, dry: bool) -> None:
    from llamarig.workflows.deploy import destroy as workflow

    lock = run.lab.project.lock
    if lock.damage:
        raise lock.damage
    if host not in lock.hosts:
        cause = f"llamarig.lock has no host '{host}'." if host else "--forget needs --host."
        raise InputError(cause, suggest(host, lock.hosts))
    action = f"drop {host} from llamarig.lock, with the versions of {', '.join(lock.services(host))}"
    if dry:
        terminal.line(f"This would {action}.")
        return
    if not (yes or terminal.confirm(f"Do you want to {action}?")):
        raise InputError(f"This would {action}.", "Add --yes to do it.")
    run.lab.project.require_writable()
    workflow.forget(run.lab, host)
    run.recap({host: None})


def _parse_replace(run: TaskRun, text: str) -> list[str]:
    from llamarig.config.validation import split_commas

    names: list[str] = split_commas(text)
    if names:
        run.one_host("--replace")
    return names
