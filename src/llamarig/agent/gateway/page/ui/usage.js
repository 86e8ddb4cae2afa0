// A bar for each day, split by model or by person, above the same figures as a table.

import { ask } from "./api.js";
import { byId, draw, h, quiet, table } from "./dom.js";
import { colourOf, count, legend, short } from "./words.js";

const SUMS = ["requests", "errors", "tokens in", "tokens out"].map((name) => [name, true]);

export async function showUsage(lab) {
  const period = byId("usage-days").value;
  const { days, totals, sums } = await ask(`usage?days=${period}`);
  if (period !== byId("usage-days").value) return;
  if (!sums.length) return draw(byId("usage-list"), quiet(`Nothing was used in the last ${days.length} days.`));
  const rows = sums.map(({ person, model, counts }) => [
    ...(lab.is_admin ? [person] : []),
    model,
    ...[counts.requests, counts.errors, counts.prompt_tokens, counts.completion_tokens].map((n) => count(n) ?? "unknown"),
  ]);
  const uncounted = sums.reduce((sum, row) => sum + row.counts.uncounted, 0);
  draw(
    byId("usage-list"),
    plot(days, totals, byId("usage-measure").value, byId("usage-split").value),
    table("Usage", [...(lab.is_admin ? [["person"]] : []), ["model"], ...SUMS], rows),
    uncounted > 0 && quiet(`Requests whose tokens are not known, and so in no sum: ${count(uncounted)}.`),
  );
}

function plot(days, totals, measure, split) {
  const counted = totals.filter((total) => total[measure]);
  const names = [...new Set(counted.map((total) => total[split]))].sort();
  const sum = (entries) => entries.reduce((soFar, total) => soFar + total[measure], 0);
  const byDay = days.map((day) => counted.filter((total) => total.day === day));
  const highest = Math.max(1, ...byDay.map(sum));
  const column = (ofDay, index) => {
    const parts = names.map((name) => [name, sum(ofDay.filter((total) => total[split] === name))]).filter(([, n]) => n);
    const piece = ([name, n]) => h("span", { class: colourOf(name), style: { height: `${(100 * n) / highest}%` } });
    const title = [days[index], ...parts.map(([name, n]) => `${name}: ${count(n)}`)].join("\n");
    return h("div", { title }, parts.map(piece));
  };
  const label = `A bar for each of ${days.length} days. The highest is ${count(highest)}.`;
  return h(
    "figure",
    {},
    h("p", { class: "axis" }, short(highest)),
    h("div", { class: "plot", role: "img", "aria-label": label }, byDay.map(column)),
    h("p", { class: "axis" }, h("span", {}, days[0]), h("span", {}, "today")),
    legend(names.map((name) => [colourOf(name), name])),
  );
}
