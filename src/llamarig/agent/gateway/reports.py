"""Takes the hosts' reports, and tells each host which of its models are used and waited for."""

import asyncio
import dataclasses

from llamarig.agent.gateway.dispatcher import Dispatcher
from llamarig.agent.gateway.page.hosts import Hosts
from llamarig.agent.gateway.replicas import Host, LiveReplica
from llamarig.agent.gateway.routing import Lab
from llamarig.agent.gateway.servers import Servers
from llamarig.protocol.gateway import Inspection, Route, Usage
from llamarig.protocol.uplink import POLL_SECONDS, Reply, Report

CHECK_PATIENCE_SECONDS = 1


class Reports:
    def __init__(self, lab: Lab, dispatcher: Dispatcher, servers: Servers, page: Hosts) -> None:
        self._lab = lab
        self._dispatcher = dispatcher
        self._servers = servers
        self._page = page
        self._told_of_a_wait: set[str] = set()  # hosts

    async def take(self, host: Host, report: Report) -> Reply:
        """A poll is held until there is news for its host, or for a second."""
        host.hear(report)
        replicas = self._lab.on_host(host.name)
        for replica in replicas:
            replica.refresh()
        # So that those who waited for a load are let in before their host hears that nobody waits.
        if unchecked := [replica for replica in replicas if not (replica.check or replica.objection)]:
            await self._servers.check_now(unchecked, CHECK_PATIENCE_SECONDS)
        self._dispatcher.advance_all()
        if not report.is_poll:
            return Reply(self._usage(host))
        self._page.hear(host.name, report.snapshot)
        was_watched = self._page.is_watched
        deadline = self._lab.clock() + POLL_SECONDS
        while (left := deadline - self._lab.clock()) > 0 and not self._has_news(host, was_watched):
            await asyncio.wait([news := asyncio.create_task(self._dispatcher.news.wait())], timeout=left)
            news.cancel()
        usage = self._usage(host)
        self._told_of_a_wait.discard(host.name)
        if any(each.waited_for for each in usage.values()):
            self._told_of_a_wait.add(host.name)
        return Reply(usage, self._page.untaken(host.name), self._page.is_watched, self._page.version(host.name))

    async def inspect(self) -> Inspection:
        """Checks each replica that should answer now, and says how all of them are."""
        due = [each for each in self._lab.replicas.values() if not (each.objection or each.is_off)]
        await self._servers.check_now(due, 2 * CHECK_PATIENCE_SECONDS)
        return self.as_known()

    def as_known(self) -> Inspection:
        lab = self._lab
        reporting = [host for host in lab.hosts.values() if host.should_report]
        return Inspection(
            lab.settings,
            [self._route(replica) for replica in lab.replicas.values()],
            {host.name: lab.clock() - host.polled if host.polled > 0 else None for host in reporting},
            is_live=True,
            hosts_off=[host.name for host in reporting if all(each.is_off for each in lab.on_host(host.name))],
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

    def _usage(self, host: Host) -> dict[str, Usage]:
        return {each.name: self._dispatcher.usage(host.name, each.name) for each in self._lab.on_host(host.name)}

    def _has_news(self, host: Host, was_watched: bool) -> bool:
        """While a load is waited for, no poll is held, so that its end is heard at once."""
        return (
            host.name in self._told_of_a_wait
            or any(replica.host is host for replica in self._dispatcher.to_load.values())
            or bool(self._page.untaken(host.name))
            or self._page.is_watched > was_watched
            or self._dispatcher.is_closed
        )
