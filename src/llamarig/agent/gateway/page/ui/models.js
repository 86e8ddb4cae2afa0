// Each model's state and figures, and for an admin its replicas and the actions on them.

import { byId, draw, h, quiet } from "./dom.js";
import { colourOf, count, speed, stateBadge, swatch } from "./words.js";

const DOING = { load: "Loading", unload: "Unloading", pause: "Pausing", resume: "Resuming" };

export function showModels(lab) {
  const none = lab.is_admin ? "No model is deployed yet. Add one to the inventory, and deploy." : "This key has no model.";
  draw(byId("model-list"), lab.models.length ? h("ul", { class: "models" }, lab.models.map(row)) : quiet(none));
}

export function showActions(lab, sending) {
  const lines = lab.hosts.flatMap((host) =>
    host.outcomes.map(({ errand, is_done, failure }) => {
      const description = `${DOING[errand.action]} ${errand.service ? `${errand.service} on ` : ""}${host.name}`;
      if (failure) return h("p", { class: "bad" }, `${description} failed. ${failure}`);
      return !is_done && !host.is_silent && quiet(`${description}…`);
    }),
  );
  draw(byId("host-actions"), sending.text && h("p", { class: sending.isRefused ? "bad" : "quiet" }, sending.text), lines);
}

function row(model) {
  const figure = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value ?? "–"));
  const file = [model.model, model.quant].filter(Boolean).join(" ");
  return h(
    "li",
    { "data-key": model.name },
    h("div", { class: "name" }, h("h3", {}, swatch(colourOf(model.name)), model.name, stateBadge(model.traits)), quiet(file)),
    h(
      "dl",
      {},
      figure("context", count(model.context)),
      figure("tokens/s", speed(model.tokens_per_second)),
      figure("busy", model.slots ? `${model.busy} of ${model.slots}` : model.busy),
      figure("queue", model.waiting),
    ),
    h("div", { class: "replicas" }, model.replicas.map((entry) => replica(model, entry))),
    model.replicas.map((entry) => entry.reason && h("p", { class: "reason" }, `${entry.host}: ${entry.reason}`)),
  );
}

function replica(model, { host, state, traits, build, on_demand }) {
  const isLoaded = ["loaded", "loading"].includes(traits.listed_as);
  const text = isLoaded ? "Unload" : "Load";
  const button = {
    "data-action": text.toLowerCase(),
    "data-host": host,
    "data-service": model.name,
    "data-warning": isLoaded && !on_demand && `${model.name} will stay stopped on ${host} until someone loads it.`,
    "aria-label": `${text} ${model.name} on ${host}`,
    disabled: state === "paused",
  };
  const name = h("span", { class: "quiet", title: build }, host);
  return h("p", { class: "row" }, name, model.replicas.length > 1 && stateBadge(traits), h("button", button, text));
}
