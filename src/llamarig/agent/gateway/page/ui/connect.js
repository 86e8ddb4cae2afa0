// The settings that `connect` prints, to copy.

import { ask } from "./api.js";
import { byId, draw, h } from "./dom.js";

const [choice, text, status] = ["connect-client", "connect-text", "connect-status"].map(byId);
let settings = { services: {}, clients: {} };

export async function showConnect() {
  settings = await ask(`connect?url=${encodeURIComponent(location.origin)}`);
  draw(choice, Object.keys(settings.clients).map((name) => h("option", { value: name, "data-key": name }, name)));
  showChosen();
}

function showChosen() {
  const [service] = Object.values(settings.services);
  byId("connect-copy").disabled = !service;
  draw(text, service ? `${service.export}\n\n${settings.clients[choice.value]}` : "No model is running.");
}

choice.addEventListener("change", () => {
  draw(status);
  showChosen();
});

// A page that is not on HTTPS has no navigator.clipboard.
byId("connect-copy").addEventListener("click", () => {
  getSelection().selectAllChildren(text);
  draw(status, document.execCommand("copy") ? "Copied. Put your key in place of YOUR_KEY." : "It is selected, to copy.");
});
