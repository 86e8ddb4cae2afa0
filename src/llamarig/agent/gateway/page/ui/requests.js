// The latest requests, with those in progress first.

import { ask } from "./api.js";
import { byId, draw, quiet, table } from "./dom.js";
import { badge, count, moment, seconds, speed } from "./words.js";

const LEFT = 499;

export async function showRequests(lab) {
  const requests = await ask("requests");
  const who = lab.is_admin ? [["person"], ["address"], ["host"]] : [];
  const figures = ["waited", "first token", "tokens in", "tokens out", "tokens/s"].map((name) => [name, true]);
  const rows = requests.map((request) => [
    moment(request.at),
    request.model,
    status(request),
    ...(lab.is_admin ? [request.person, request.address, request.host] : []),
    seconds(request.waited),
    seconds(request.first_token),
    count(request.prompt_tokens),
    count(request.completion_tokens),
    speed(request.tokens_per_second),
  ]);
  const columns = [["time"], ["model"], ["status"], ...who, ...figures];
  draw(byId("request-list"), rows.length ? table("Recent requests", columns, rows) : quiet("No request has come yet."));
}

function status({ status, waited }) {
  if (status == null) return badge(waited == null ? "waiting" : "running", "busy");
  if (status === LEFT) return badge("left", "");
  return badge(status, status < 400 ? "good" : "bad");
}
