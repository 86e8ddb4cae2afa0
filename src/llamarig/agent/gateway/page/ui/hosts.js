// A panel for each host, with a bar for each card's memory.

import { byId, draw, h, quiet } from "./dom.js";
import { badge, colourOf, count, gib, legend, moment } from "./words.js";

const PAUSES = { "1h": "for 1 hour", "3h": "for 3 hours", "8h": "for 8 hours", "": "until resumed" };

export function showHosts(lab) {
  const models = new Set(lab.models.map((model) => model.name));
  const panels = lab.hosts.map((host) => panel(host, models));
  draw(byId("host-list"), panels.length ? panels : quiet("No host has a model yet."));
}

function panel(host, models) {
  const gauges = host.is_silent ? null : host.gauges;
  const memories = gauges ? [...gauges.cards, ...(gauges.cards.some((card) => card.is_shared) ? [] : [gauges.ram])] : [];
  return h(
    "article",
    { class: "panel", "data-key": host.name },
    h("div", { class: "row" }, h("h3", {}, host.name), condition(host), !host.is_silent && pausing(host)),
    host.is_silent ? quiet(silence(host)) : !gauges && quiet("Reading its gauges…"),
    memories.map((memory) => bar(memory, models)),
    gauges && quiet(`${count(Math.round(gauges.disk_free_mib / 1024))} GiB of disk free`),
    host.pause && quiet(`It is paused ${host.pause}.`),
    host.problems.map((problem) => h("p", { class: "bad" }, problem)),
  );
}

function condition(host) {
  if (host.is_silent) return badge("silent", "bad");
  return host.pause ? badge("paused", "") : badge("up", "good");
}

function silence(host) {
  if (host.heard) return `It has said nothing since ${moment(host.heard)}. It may be off, or cut off.`;
  return "It has not reported yet. If that lasts, it is off or cannot reach the gateway, or it needs a deploy.";
}

function pausing(host) {
  const button = (action, text) =>
    h("button", { "data-action": action, "data-host": host.name, "aria-label": `${text} ${host.name}` }, text);
  if (host.pause) return h("span", { class: "controls" }, button("resume", "Resume"));
  const options = Object.entries(PAUSES).map(([value, text]) => h("option", { value }, text));
  const length = h("select", { "aria-label": `Length of a pause of ${host.name}` }, options);
  return h("span", { class: "controls" }, button("pause", "Pause"), length);
}

function bar(memory, models) {
  const parts = Object.entries(memory.services)
    .filter(([name, mib]) => mib && models.has(name))
    .map(([name, mib]) => ({ name, mib, colour: colourOf(name) }));
  const other = (memory.used_mib ?? 0) - parts.reduce((sum, part) => sum + part.mib, 0);
  if (other > 0) parts.push({ name: "other", mib: other, colour: "colour-other" });
  const { celsius, watts } = memory.sensors;
  const figures = [
    memory.total_mib ? `${gib(memory.used_mib)} of ${gib(memory.total_mib)} GiB` : "size not known",
    celsius != null && `${Math.round(celsius)} °C`,
    watts != null && `${Math.round(watts)} W`,
  ];
  const piece = (part) => h("span", { class: part.colour, style: { width: `${(100 * part.mib) / memory.total_mib}%` } });
  return h(
    "div",
    { class: "memory" },
    h("p", { class: "row" }, h("b", {}, memory.name), h("span", { class: "quiet" }, figures.filter(Boolean).join(" · "))),
    Boolean(memory.total_mib) && h("div", { class: "bar" }, parts.map(piece)),
    legend(parts.map((part) => [part.colour, `${part.name} ${gib(part.mib)}`])),
  );
}
