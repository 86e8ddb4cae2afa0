"""What a controller may ask of a host. Each method is one request of a session."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from llamarig.common import gguf, gitremote
from llamarig.common.commands import Result
from llamarig.protocol.access import Keyring
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.facts import Facts, Questions
from llamarig.protocol.foreign import ForeignLaunch, GitCheckout
from llamarig.protocol.gateway import GatewayChange, GatewayView, Inspection, Uplink
from llamarig.protocol.health import Incident
from llamarig.protocol.jobs import Failure, HubAccess, Job, JobStatus, Leftover, Loan, Retention
from llamarig.protocol.logs import LogChunk
from llamarig.protocol.pins import ModelPin
from llamarig.protocol.spec import Spec, WatchdogSettings
from llamarig.protocol.state import ScheduledUpdate, Source
from llamarig.protocol.timeline import Event
from llamarig.protocol.usage import DayTotal, Request

Method = TypeVar("Method", bound=Callable[..., object])
CHANGE_THE_FACTS: set[str] = set()


def changes_facts(method: Method) -> Method:
    """Marks an operation after which a `Session` probes again before it gives out its facts."""
    CHANGE_THE_FACTS.add(method.__name__)
    return method


class Operations(Protocol):
    def probe(self, questions: Questions, claim: str = "") -> Facts:
        """With a claim, which begins with who makes it, the session may go on to change the host."""

    @changes_facts
    def mend_state(self) -> None: ...

    def submit(self, job: Job, hub: HubAccess, loan: Loan | None = None) -> bool: ...

    def lend(self, name: str, pin: ModelPin, borrower: str) -> Loan | None:
        """Offers the model to the host at that address, if this one, of that name, has it or is fetching it."""

    def tie_jobs(self) -> None:
        """The jobs that this session starts from now on end with it."""

    def release_claim(self) -> None:
        """Gives up the claim."""

    @changes_facts
    def cancel(self, job_id: str) -> None: ...

    def finish_move(self) -> list[str]:
        """Erases the secrets in each former rig_root from which no service runs any more. Returns those."""

    @changes_facts
    def follow(self, job_ids: list[str], seconds: float) -> dict[str, JobStatus]: ...

    def keep_pins(self, job_ids: list[str]) -> None:
        """Has the next plans take the versions that these jobs made, though a branch has moved since."""

    @changes_facts
    def undo_abandoned(self) -> None: ...

    def try_arguments(self, spec: Spec, argv: list[str]) -> Result: ...

    def try_toolkit(self, root: str, host_compiler: str) -> str: ...

    def cuda_context_mib(self, uuid: str) -> int:
        """Measures an empty CUDA context on that card. Returns 0 where that cannot be done."""

    @changes_facts
    def adjust(self, specs: list[Spec], release: list[str], sources: dict[str, Source]) -> None:
        """Takes changes that need no restart, and ends the hold that a rollback put on services."""

    def replace_digests(self, new_by_old: dict[str, str]) -> None:
        """Stores today's digests of the inventory in place of an older format's."""

    @changes_facts
    def supervise(self, settings: WatchdogSettings, supervisor: str) -> None: ...

    @changes_facts
    def reject(self, spec: Spec, failure: Failure) -> None: ...

    def report(self, name: str) -> str: ...

    def log(self, name: str, lines: int, since: float, cursor: int | None) -> LogChunk:
        """Its last lines; or, with the cursor of an earlier chunk, those that have come since."""

    def incidents(self, name: str) -> list[Incident]: ...

    def timeline(self, since: float) -> list[Event]: ...

    def alert(self, message: str) -> None:
        """The watchdog delivers it."""

    def try_alerts(self, message: str) -> dict[str, str]:
        """Why each channel fails, or nothing. Without a message, it only connects to them."""

    def header(self, path: str) -> gguf.Header:
        """The path may be relative to rig_root."""

    def api_key(self, make: bool = False) -> str: ...

    def has_api_keys(self, keys: list[str]) -> bool: ...

    def add_api_keys(self, keys: list[str]) -> bool:
        """Says whether one of them was new."""

    @changes_facts
    def replace_api_keys(self, key: str) -> None:
        """Makes that key, or a new one if it is empty, the host's only one."""

    def port_is_held(self, name: str, port: int) -> Failure: ...

    def foreign_launches(self) -> list[ForeignLaunch]: ...

    def foreign_at_rest(self, name: str) -> ForeignLaunch | None: ...

    def checkout_of(self, binary: str, commit: str) -> GitCheckout | None: ...

    def unreadable(self, paths: list[str]) -> list[str]: ...

    def lacking_rights(self, replaced: list[ForeignLaunch]) -> str:
        """The sudoers rules without which the host could not stop these and bring them back by itself."""

    def registry_login(self, image: str) -> dict[str, str]:
        """The host's own, for the registry of that image."""

    def git_resolve(self, url: str, ref: str) -> gitremote.Commit: ...

    def git_news(self, url: str, old: str, new: gitremote.Commit) -> gitremote.News: ...

    def git_of_age(self, url: str, old: str, newest: gitremote.Commit, before: float) -> gitremote.Commit: ...

    def busy_models(self) -> list[str]:
        """It watches until one works, or until the host counts as idle."""

    def gateway(self, change: GatewayChange) -> GatewayView: ...

    def drop_gateway_keys(self, handed_over: Keyring) -> bool:
        """Forgets a removed gateway's keys, now that another has them. Says whether it did."""

    def inspect_gateway(self) -> Inspection:
        """It changes nothing, and is empty where no gateway is deployed."""

    def usage(self, since: float, person: str, model: str) -> list[DayTotal]:
        """An empty name stands for all."""

    def requests(self, count: int, since: float, person: str, model: str) -> list[Request]: ...

    @changes_facts
    def link(self, uplinks: dict[str, Uplink]) -> dict[str, Failure]:
        """Has the host report to these gateways and no others. Returns why it cannot reach one."""

    def backup(self) -> HostBackup: ...

    @changes_facts
    def restore(self, saved: HostBackup) -> list[str]: ...

    def stored(self, named: list[str], retention: Retention) -> list[Leftover]:
        """All that llamarig made and that takes room. `named` has the paths that the inventory names."""

    @changes_facts
    def prune(self, named: list[str], retention: Retention, agreed: list[str]) -> None: ...

    def note_schedule(self, schedule: ScheduledUpdate | None) -> None: ...

    def to_destroy(self, models: bool, keys: bool) -> list[Leftover]: ...

    def destroy(self, models: bool, keys: bool) -> None: ...
