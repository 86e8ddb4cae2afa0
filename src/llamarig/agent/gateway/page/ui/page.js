// Signs in, keeps each section up to date, and sends an admin's actions.

import { ask, key } from "./api.js";
import { showChat } from "./chat.js";
import { showConnect } from "./connect.js";
import { byId, draw, h } from "./dom.js";
import { showHosts } from "./hosts.js";
import { showActions, showModels } from "./models.js";
import { showRequests } from "./requests.js";
import { showTimeline } from "./timeline.js";
import { showUsage } from "./usage.js";
import { moment } from "./words.js";

const ROUND_MS = 1000;
// Each section fetches its own data, every so many rounds.
const SECTIONS = [
  { show: showRequests, id: "request-list", every: 2 },
  { show: showUsage, id: "usage-list", every: 5, controls: ["usage-measure", "usage-split", "usage-days"] },
  { show: showTimeline, id: "event-list", every: 3, controls: ["timeline-swaps"], isForAdmins: true },
  { show: showConnect, id: "connect-text", every: 10 },
];

let lab = null; // as the gateway last reported it
let heardAt = 0;
let ownAction = {}; // a `text` about the action that is being sent, or that `isRefused`

async function keepUp() {
  for (let round = 0; key.get(); round += 1) {
    if (!(lab && document.hidden)) await refresh(round);
    await new Promise((resolve) => setTimeout(resolve, ROUND_MS));
  }
  if (lab) location.reload(); // another tab has signed out
}

async function refresh(round) {
  const hasMissedRounds = Date.now() / 1000 - heardAt > 5;
  try {
    lab = await ask("lab");
  } catch (error) {
    return error.status === 401 ? signOut(error.message) : showTrouble(error.message);
  }
  heardAt = Date.now() / 1000;
  showTrouble("");
  showLab();
  for (const section of SECTIONS) {
    if ((hasMissedRounds || round % section.every === 0) && !section.isAsking) refreshSection(section);
  }
}

async function refreshSection(section) {
  if (section.isForAdmins && !lab.is_admin) return;
  section.isAsking = true;
  try {
    await section.show(lab);
  } catch (error) {
    if (error.status !== 0) draw(byId(section.id), h("span", { class: "bad" }, error.message));
  }
  section.isAsking = false;
}

function showLab() {
  for (const element of document.querySelectorAll("[data-for]")) {
    element.hidden = element.dataset.for === "admins" && !lab.is_admin;
  }
  document.body.classList.toggle("for-admin", lab.is_admin);
  draw(byId("person"), lab.person);
  showModels(lab);
  showHosts(lab);
  showActions(lab, ownAction);
  showChat(lab);
}

function showTrouble(cause) {
  const age = lab ? `What you see is from ${moment(heardAt)}.` : "";
  byId("loading").hidden = true;
  byId("trouble").hidden = !cause;
  draw(byId("trouble"), cause && `${cause} ${age} Trying again.`);
  document.body.classList.toggle("is-stale", Boolean(cause));
}

// Reloading the page leaves none of the last person's data on it.
function signOut(reason) {
  key.forget();
  sessionStorage.setItem("reason", reason);
  location.reload();
}

function signIn(typed) {
  if (!/^[!-~]+$/.test(typed)) return signOut("That is not a key: it has a space, or more than ASCII.");
  key.set(typed);
  location.reload();
}

async function order(button) {
  const { action, host, service, warning } = button.dataset;
  if (warning && !confirm(warning)) return;
  const duration = button.parentElement.querySelector("select")?.value;
  ownAction = { text: `Asking ${host}…` };
  showActions(lab, ownAction);
  try {
    await ask("orders", { action, host, service, duration });
    ownAction = {};
  } catch (error) {
    ownAction = { text: error.message, isRefused: true };
  }
}

// The link of `llamarig page` has the key after its #, which no browser sends.
function takeKeyFromLink() {
  const linkKey = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!linkKey) return false;
  history.replaceState(null, "", location.pathname);
  signIn(linkKey);
  return true;
}

function begin() {
  if (key.get()) return keepUp();
  byId("loading").hidden = true;
  byId("sign-in").hidden = false;
  draw(byId("sign-in-problem"), sessionStorage.getItem("reason"));
  sessionStorage.removeItem("reason");
  byId("key").focus();
}

for (const section of SECTIONS) {
  draw(byId(section.id), h("span", { class: "quiet" }, "Loading…"));
  for (const id of section.controls ?? []) byId(id).addEventListener("change", () => refreshSection(section));
}
byId("sign-out").addEventListener("click", () => signOut(""));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("key").value.trim());
});
document.addEventListener("click", ({ target }) => target.dataset.action && order(target));
addEventListener("hashchange", takeKeyFromLink);
if (!takeKeyFromLink()) begin();
