"""What a controller may ask of a host. Each method is one request of a session."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from llamarig.common import gguf, gitremote
from llamarig.common.commands import Result
from llamarig.protocol.access import Keyring
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.facts import Facts, ProbeRequest
from llamarig.protocol.foreign import ForeignLaunch, GitCheckout
from llamarig.protocol.gateway import GatewayChange, GatewayView, Inspection, Uplink
from llamarig.protocol.health import Incident
from llamarig.protocol.jobs import Failure, HubAccess, Job, JobStatus, PeerOffer, Retention, StoredItem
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
    def probe(self, request: ProbeRequest, claim: str = "") -> Facts:
        """Returns the host's facts. A claim, whose first word is the user, also lets the session change the host."""

    @changes_facts
    def repair_state(self) -> None:
        """Rewrites a damaged or missing state file from its copy, or the copy from the file."""

    def submit(self, job: Job, hub: HubAccess, offer: PeerOffer | None = None) -> bool:
        """Starts a detached job. Returns False if it was running already."""

    def offer_model(self, name: str, pin: ModelPin, peer_address: str) -> PeerOffer | None:
        """Offers a model to the peer, if this host has it or is fetching it. `name` is this host's."""

    def cancel_jobs_on_close(self) -> None:
        """Makes the jobs that this session starts from now on end with the session."""

    def release_claim(self) -> None: ...

    @changes_facts
    def cancel(self, job_id: str) -> None: ...

    def finish_move(self) -> list[str]:
        """Erases the secrets in each former rig_root from which no service runs any more. Returns those roots."""

    @changes_facts
    def follow(self, job_ids: list[str], seconds: float) -> dict[str, JobStatus]:
        """Waits until one of the jobs ends, or for that long. Returns each job's status."""

    def keep_pins(self, job_ids: list[str]) -> None:
        """Makes the next plans use the versions that these jobs made, even if a branch has moved since."""

    @changes_facts
    def undo_abandoned(self) -> None:
        """Undoes an activation whose job has died, if there is one."""

    def try_arguments(self, spec: Spec, argv: list[str]) -> Result:
        """Runs that command as the service's runtime would, without touching the service."""

    def try_toolkit(self, root: str, host_compiler: str) -> str:
        """Compiles an empty file with that CUDA toolkit. Returns the first error, or ""."""

    def cuda_context_mib(self, uuid: str) -> int:
        """Measures an empty CUDA context on that card. Returns 0 where that cannot be done."""

    @changes_facts
    def adjust(self, specs: list[Spec], release: list[str], sources: dict[str, Source]) -> None:
        """Applies changes that need no restart, and ends a rollback's hold on the services in `release`."""

    def replace_digests(self, new_by_old: dict[str, str]) -> None:
        """Stores today's digests of the inventory in place of an older format's."""

    @changes_facts
    def ensure_watchdog(self, settings: WatchdogSettings, supervisor: str) -> None:
        """Stores the watchdog's settings, and runs it under that supervisor. With no supervisor, removes it."""

    @changes_facts
    def reject(self, spec: Spec, failure: Failure) -> None:
        """Records that this version of a service was rejected, and writes a report on it."""

    def rejection_report(self, name: str) -> str:
        """Returns the report on the service's latest rejected version, or ""."""

    def log(self, name: str, lines: int, since: float, cursor: int | None) -> LogChunk:
        """Returns the last lines of a log or, given the cursor of an earlier chunk, the lines that followed it."""

    def incidents(self, name: str) -> list[Incident]: ...

    def timeline(self, since: float) -> list[Event]: ...

    def alert(self, message: str) -> None:
        """Queues an alert for the watchdog to deliver."""

    def try_alerts(self, message: str) -> dict[str, str]:
        """Tests each alert channel, and returns its error or "". Without a message, it only connects."""

    def header(self, path: str) -> gguf.Header:
        """Reads the header of a GGUF file. The path may be relative to rig_root."""

    def api_key(self, make: bool = False) -> str:
        """Returns the host's first API key. With `make`, creates one if there is none."""

    def has_api_keys(self, keys: list[str]) -> bool: ...

    def add_api_keys(self, keys: list[str]) -> bool:
        """Adds the keys, and returns whether any was new."""

    @changes_facts
    def replace_api_keys(self, key: str) -> None:
        """Makes that key, or a new one if it is empty, the host's only one."""

    def describe_port_holder(self, name: str, port: int) -> Failure:
        """Returns the error that names what holds the service's port."""

    def foreign_launches(self) -> list[ForeignLaunch]:
        """Returns how each foreign server was started."""

    def stopped_foreign_launch(self, name: str) -> ForeignLaunch | None:
        """Returns the launch of a unit or container of that name in which no server was found, if there is one."""

    def checkout_of(self, binary: str, commit: str) -> GitCheckout | None:
        """Returns the git checkout that the binary lies in, if any."""

    def unreadable_paths(self, paths: list[str]) -> list[str]: ...

    def missing_sudo_rules(self, replaced: list[ForeignLaunch]) -> str:
        """Returns the sudoers rules that the host still needs to stop these servers and restore them by itself."""

    def registry_login(self, image: str) -> dict[str, str]:
        """Returns the host's credentials for the registry of that image."""

    def git_resolve(self, url: str, ref: str) -> gitremote.Commit: ...

    def git_news(self, url: str, old: str, new: gitremote.Commit) -> gitremote.News:
        """Returns what has changed between the two commits."""

    def git_last_commit_before(self, url: str, old: str, newest: gitremote.Commit, before: float) -> gitremote.Commit:
        """Returns the ref's last commit from before that time. It is never an ancestor of `old`."""

    def busy_models(self) -> list[str]:
        """Waits until a model is busy, and returns the busy ones. Returns none once the host counts as idle."""

    def change_gateway(self, change: GatewayChange) -> GatewayView:
        """Applies a change to the gateway's registry, and returns the result. An empty change only reads."""

    def drop_gateway_keys(self, handed_over: Keyring) -> bool:
        """Deletes a removed gateway's keys, now that another gateway has them. Returns whether it did."""

    def inspect_gateway(self) -> Inspection:
        """Returns the gateway's routes, and changes nothing. The result is empty if no gateway is deployed."""

    def usage(self, since: float, person: str, model: str) -> list[DayTotal]:
        """Returns the gateway's daily totals. An empty person or model stands for all."""

    def requests(self, count: int, since: float, person: str, model: str) -> list[Request]:
        """Returns the gateway's latest requests, filtered as in `usage`."""

    @changes_facts
    def set_uplinks(self, uplinks: dict[str, Uplink]) -> dict[str, Failure]:
        """Makes the host report to these gateways and no others. Returns an error for each that it cannot reach."""

    def backup(self) -> HostBackup: ...

    @changes_facts
    def restore(self, saved: HostBackup) -> list[str]:
        """Merges a backup into the host. Returns what changed, as steps."""

    def list_stored(self, inventory_paths: list[str], retention: Retention) -> list[StoredItem]:
        """Lists everything of llamarig's that takes disk space, with the reason if it is to be kept."""

    @changes_facts
    def prune(self, inventory_paths: list[str], retention: Retention, confirmed: list[str]) -> None:
        """Deletes the items that the user has confirmed, if they are still not needed."""

    def save_schedule(self, schedule: ScheduledUpdate | None) -> None:
        """Stores the controller's schedule of updates, so that the host notices a missed run."""

    def list_to_destroy(self, models: bool, keys: bool) -> list[StoredItem]:
        """Lists what `destroy` would delete."""

    def destroy(self, models: bool, keys: bool) -> None:
        """Removes llamarig and its services from the host. `models` and `keys` delete those too."""
