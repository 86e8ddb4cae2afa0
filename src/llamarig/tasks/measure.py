"""fit, bench and tune."""

import itertools
import re

from invoke.context import Context

from llamarig.common.errors import InputError, suggest
from llamarig.tasks.definition import task
from llamarig.tasks.task_run import TaskRun

SHAPE_HELP = {
    "prompt": "Tokens in each prompt.",
    "tokens": "Tokens in each answer.",
    "repeats": "How often each is measured.",
}


@task(
    model="Instead of the services: every quant of this repository, with the largest context that it can have.",
    args='With --model: llama-server\'s flags, as in --args="-ctk q8_0 -ctv q8_0".',
)
def fit(
    _: Context,
    host: str = "all",
    service: str = "",
    offline: bool = False,
    json: bool = False,
    model: str = "",
    args: str = "",
) -> None:
    """Predict memory from the models' headers, before anything is downloaded. It exits 1 when a service does not fit.

    Example: invoke fit --host spark
    """
    from llamarig.tasks.views import measure as views
    from llamarig.workflows.measure import fit as workflow

    if model and (service or offline):
        raise InputError(
            "--model asks the Hub about a model that is no service yet.", "Leave --service and --offline out."
        )
    if args and not model:
        raise InputError("--args goes with --model.", "A service's flags are in its entry.")
    run = TaskRun("fit", host, service, json, offline)
    if model:
        from llamarig.workflows.measure import quants

        run.report(lambda session: quants.report(session, model, args), views.quants)
        return
    run.report(lambda session: workflow.report(session, service), views.fit, lambda report: report.is_overfull)


@task(
    dry=False,
    after_ctrl_c="The measurement ends with it.",
    depth="Tokens of context before the prompt; a comma list.",
    concurrency="Requests at once; a comma list.",
    kinds="prose, code, or both with a comma.",
    fill="Also prove that the whole context can be used.",
    compare="Results to plot beside this one: `last`, or JSON files, with commas.",
    **SHAPE_HELP,
)
def bench(
    _: Context,
    host: str = "",
    service: str = "",
    depth: str = "0",
    concurrency: str = "1",
    kinds: str = "prose,code",
    prompt: str = "512",
    tokens: str = "128",
    repeats: str = "3",
    fill: bool = False,
    compare: str = "",
    json: bool = False,
) -> None:
    """Measure a running service, and save the result as JSON and as a page of plots.

    Example: invoke bench --host spark --service qwen3.6-35b --depth 0,32768 --concurrency 1,4
    """
    from llamarig.protocol.measurements import KINDS, Benchmark, Shape
    from llamarig.tasks.views import bench_page
    from llamarig.tasks.views import measure as views
    from llamarig.workflows.measure import bench as workflow

    for kind in kinds.split(","):
        if kind not in KINDS:
            raise InputError(f"There is no kind of prompt '{kind}'.", suggest(kind, KINDS))
    prompt_tokens = _parse_number("prompt", prompt)
    output_tokens = _parse_number("tokens", tokens, minimum=2)
    depths = [_parse_number("depth", text, minimum=0) for text in depth.split(",")]
    users = [_parse_number("concurrency", text, maximum=256) for text in concurrency.split(",")]
    shapes = [
        Shape(*values, prompt_tokens, output_tokens) for values in itertools.product(kinds.split(","), depths, users)
    ]
    work = Benchmark("", shapes, _parse_number("repeats", repeats), fill)
    others = [name for name in compare.split(",") if name]
    run = TaskRun("bench", host, service, json)
    run.report(lambda session: workflow.run(session, service, work, others, bench_page.render), views.bench, claim=True)


@task(
    dry=False,
    after_ctrl_c="The host puts the original server back.",
    users="How many people use it at once.",
    budget="Seconds to spend, roughly.",
    cache_types="Try other cache types too, though smaller ones cost quality.",
    apply="Write the winner into the inventory.",
    **SHAPE_HELP,
)
def tune(
    _: Context,
    host: str = "",
    service: str = "",
    users: str = "1",
    budget: str = "1800",
    cache_types: bool = False,
    apply: bool = False,
    prompt: str = "512",
    tokens: str = "128",
    repeats: str = "3",
    json: bool = False,
) -> None:
    """Find a service's fastest speculation, slots, batch sizes and threads. It is interrupted meanwhile.

    Example: invoke tune --host spark --service qwen3.6-35b --users 4 --apply
    """
    from llamarig.connections.session import Session
    from llamarig.protocol.measurements import Shape
    from llamarig.protocol.reports import ByService
    from llamarig.protocol.reports.measure import Tuning
    from llamarig.tasks.views import measure as views
    from llamarig.workflows.measure.tune import Tuner

    shape = Shape(
        concurrency=_parse_number("users", users, maximum=256),
        prompt=_parse_number("prompt", prompt),
        output=_parse_number("tokens", tokens, minimum=2),
    )
    seconds = _parse_number("budget", budget)
    count = _parse_number("repeats", repeats, minimum=2)

    def search(session: Session) -> ByService[Tuning]:
        if not service and len(session.host.services) != 1:
            raise InputError("`tune` takes one service at a time.", suggest("", session.host.services))
        name = service or next(iter(session.host.services))
        return ByService({name: Tuner(session, name, shape, count).search(seconds, cache_types, apply)})

    TaskRun("tune", host, service, json).report(search, views.trials, claim=True)


def _parse_number(option: str, text: str, minimum: int = 1, maximum: int = 1 << 24) -> int:
    if match := re.fullmatch(r"(\d{1,9})([kK]?)", text.strip()):
        number = int(match[1]) * 1024 if match[2] else int(match[1])
        if minimum <= number <= maximum:
            return number
    raise InputError(f"--{option} cannot be '{text}'.", f"Give a whole number from {minimum} to {maximum}.")
