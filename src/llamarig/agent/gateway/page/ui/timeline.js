// Incidents, updates and swaps, the newest first. An event that has evidence opens to show it.

import { ask } from "./api.js";
import { byId, draw, h, quiet } from "./dom.js";
import { badge, moment } from "./words.js";

const MOODS = { incident: "bad", recovery: "good", deploy: "busy" };

export async function showTimeline() {
  const all = await ask("timeline");
  const events = all.filter((event) => event.kind !== "swap" || byId("timeline-swaps").checked);
  const list = h("ol", { class: "events scrolls", tabindex: 0, "aria-label": "Events" }, events.map(entry));
  draw(byId("event-list"), events.length ? list : quiet("No host has reported an event yet."));
}

function entry(event) {
  const subject = event.service ? `${event.service} on ${event.host}` : event.host;
  const evidence = event.evidence.map((line) => (line.at ? `${moment(line.at)}  ${line.text}` : line.text));
  return h(
    "li",
    { "data-key": `${event.at} ${subject}` },
    h(
      "p",
      { class: "row" },
      badge(event.kind, MOODS[event.kind] ?? ""),
      h("b", {}, subject),
      h("span", { class: "quiet" }, moment(event.at)),
    ),
    h("p", {}, event.what),
    event.remedy && quiet(event.remedy),
    evidence.length > 0 && h("details", {}, h("summary", {}, "Evidence"), h("pre", { tabindex: 0 }, evidence.join("\n"))),
  );
}
