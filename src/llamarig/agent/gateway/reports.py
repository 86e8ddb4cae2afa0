"""Receives the hosts' reports, and tells each host which of its models are in use or waited for."""

import asyncio
import dataclasses

from llamarig.agent.gateway.dispatcher import Dispatcher
from llamarig.agent.gateway.page.hosts import Hosts
from llamarig.agent.gateway.replicas import Host, LiveReplica
from llamarig.agent.gateway.routing import Router
from llamarig.agent.gateway.servers import Servers
from llamarig.protocol.gateway import Activity, Inspection, Route
from llamarig.protocol.uplink import POLL_SECONDS, Reply, Report

CHECK_WAIT_SECONDS = 1


class Reports:
    def __init__(self, router: Router, dispatcher: Dispatcher, servers: Servers, page: Hosts) -> None:
        self._router = router
        self._dispatcher = dispatcher
        self._servers = servers
        self._page = page
        self._asked_to_load: set[str] = set()  # the hosts whose last reply asked for a load

    async def handle(self, host: Host, report: Report) -> Reply:
        """Applies a report, and returns the reply. A poll is held until there is news for its host, or for a second."""
        host.receive(report)
        replicas = self._router.on_host(host.name)
        for replica in replicas:
            replica.refresh()
        # Check first, so that requests that waited for a load are admitted before the host hears that none is waiting.
        if unchecked := [replica for replica in replicas if not (replica.check or replica.unready_report)]:
            await self._servers.check_now(unchecked, CHECK_WAIT_SECONDS)
        self._dispatcher.advance_all()
        if not report.is_poll:
            return Reply(self._activity(host))
        self._page.receive(host.name, report.snapshot)
        was_watched = self._page.is_watched
        deadline = self._router.clock() + POLL_SECONDS
        while (remaining := deadline - self._router.clock()) > 0 and not self._has_news(host, was_watched):
            await asyncio.wait([news := asyncio.create_task(self._dispatcher.wake_up.wait())], timeout=remaining)
            news.cancel()
        activity = self._activity(host)
        self._asked_to_load.discard(host.name)
        if any(model.waited_for for model in activity.values()):
            self._asked_to_load.add(host.name)
        return Reply(activity, self._page.pending(host.name), self._page.is_watched, self._page.version(host.name))

    async def inspect(self) -> Inspection:
        """Checks each replica that should answer now, and returns the state of all."""
        due = [replica for replica in self._router.replicas.values() if not (replica.unready_report or replica.is_off)]
        await self._servers.check_now(due, 2 * CHECK_WAIT_SECONDS)
        return self.last_known()

    def last_known(self) -> Inspection:
        router = self._router
        reporting = [host for host in router.hosts.values() if host.should_report]
        return Inspection(
            router.settings,
            [self._route(replica) for replica in router.replicas.values()],
            {host.name: router.clock() - host.polled if host.polled > 0 else None for host in reporting},
            is_live=True,
            hosts_off=[host.name for host in reporting if all(replica.is_off for replica in router.on_host(host.name))],
        )

    def _route(self, replica: LiveReplica) -> Route:
        state = replica.state
        return Route(
            replica.id,
            replica.host.name,
            dataclasses.replace(replica.latest, key=""),
            state,
            problem=replica.check.problem if replica.check and state == "unreachable" else "",
            requests=len(self._dispatcher.queue.running_on(replica.id, replica.name)),
            waiting=len(self._dispatcher.queue.waiting[replica.name]),
        )

    def _activity(self, host: Host) -> dict[str, Activity]:
        names = [replica.name for replica in self._router.on_host(host.name)]
        return {name: self._dispatcher.activity(host.name, name) for name in names}

    def _has_news(self, host: Host, was_watched: bool) -> bool:
        """Returns whether to answer a poll now. No poll is held during a load, so that its end is noticed at once."""
        return (
            host.name in self._asked_to_load
            or any(replica.host is host for replica in self._dispatcher.to_load.values())
            or bool(self._page.pending(host.name))
            or self._page.is_watched > was_watched
            or self._dispatcher.is_closed
        )
