// Numbers, times and colours, as the page shows them.

import { h } from "./dom.js";

const COLOURS = 8;
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => (number == null ? null : number.toLocaleString("en"));
export const short = (number) => SHORT.format(number);
export const gib = (mib) => (mib / 1024).toFixed(1);
export const seconds = (number) => (number == null ? null : `${number.toFixed(2)} s`);
export const speed = (number) => (number == null ? null : number.toFixed(1));

export function moment(at) {
  const date = new Date(at * 1000);
  const time = date.toLocaleTimeString("en-GB");
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? time : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${time}`;
}

export const badge = (text, mood) => h("span", { class: `badge ${mood}` }, text);
export const stateBadge = ({ label, colour }) => badge(label, colour);

// A name keeps its colour everywhere, until the page is loaded again.
const colours = new Map();

export function colourOf(name) {
  if (!colours.has(name)) colours.set(name, `colour-${colours.size % COLOURS}`);
  return colours.get(name);
}

export const swatch = (colour) => h("span", { class: `swatch ${colour}` });

export function legend(entries) {
  return h("ul", { class: "legend" }, entries.map(([colour, text]) => h("li", {}, swatch(colour), text)));
}
