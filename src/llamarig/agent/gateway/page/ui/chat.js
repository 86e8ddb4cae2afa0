// A conversation with any model that writes text. It is not stored.

import { send } from "./api.js";
import { byId, draw, h, quiet } from "./dom.js";
import { speed } from "./words.js";

const COMPLETION_TOKENS = 256; // a base model does not stop by itself
const [choice, log, box, button] = ["chat-model", "chat-log", "chat-text", "chat-send"].map(byId);

let models = [];
let messages = [];
let turn = null; // the request in progress

export function showChat(lab) {
  models = lab.models.filter((model) => !["embedding", "rerank"].includes(model.task));
  const first = choice.value || models.find((model) => model.state === "healthy")?.name;
  draw(choice, models.map(({ name }) => h("option", { value: name, "data-key": name }, name)));
  if (models.some(({ name }) => name === first)) choice.value = first;
  box.disabled = button.disabled = !models.length && !turn;
  showMessages();
}

function showMessages() {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const empty = models.length ? "Ask a model something. Nothing of it is stored." : "There is no model to chat with.";
  draw(log, messages.length ? messages.map(bubble) : quiet(empty));
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

function bubble({ role, content, thoughts, footer, problem }) {
  return h(
    "div",
    { class: `message ${role}` },
    thoughts && h("details", {}, h("summary", {}, "Thoughts"), h("p", { class: "quiet" }, thoughts)),
    content && h("p", {}, content),
    problem && h("p", { class: "bad" }, problem),
    footer && h("small", {}, footer),
  );
}

// `share` is from 0 to 1; null if it is unknown, and undefined for no bar.
function showProgress(text, share) {
  const bar = byId("chat-progress");
  bar.hidden = share === undefined;
  if (share == null) bar.removeAttribute("value");
  else bar.value = share;
  draw(byId("chat-status"), text);
}

function showWait({ name, began }) {
  const model = models.find((other) => other.name === name) ?? {};
  const waited = (performance.now() - began) / 1000;
  const soFar = `${waited.toFixed(0)} s`;
  if (model.state === "healthy") {
    showProgress(model.waiting ? `Waiting for a slot, ${soFar}; in the queue: ${model.waiting}` : `Waiting, ${soFar}`, null);
  } else if (model.load_seconds) {
    const usual = Math.ceil(model.load_seconds);
    showProgress(`Loading ${name}, ${soFar} of about ${usual}`, Math.min(0.95, waited / usual));
  } else {
    showProgress(`Loading ${name}, ${soFar}`, null);
  }
}

function requestFor(model) {
  const common = { model: model.name, stream: true, stream_options: { include_usage: true } };
  if (model.is_llama) common.return_progress = true;
  if (model.task === "completion") {
    return ["../v1/completions", { ...common, prompt: messages.at(-1).content, max_tokens: COMPLETION_TOKENS }];
  }
  const history = messages.filter((message) => !message.isUnanswered).map(({ role, content }) => ({ role, content }));
  return ["../v1/chat/completions", { ...common, messages: history }];
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The answer was cut off.");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      yield JSON.parse(data);
    }
  }
}

async function stream(response, answer) {
  let first = 0;
  let tokens = 0;
  for await (const { error, choices, usage, timings, prompt_progress: progress } of eventsOf(response)) {
    if (error) throw new Error(error.message ?? error);
    clearInterval(turn.timer);
    const { delta, text } = choices?.[0] ?? {};
    const [content, thoughts] = [delta?.content ?? text ?? "", delta?.reasoning_content ?? delta?.reasoning ?? ""];
    if (progress) showProgress("Reading the prompt", progress.processed / progress.total || 0);
    if (content || thoughts) {
      first ||= performance.now();
      tokens += 1;
      answer.content += content;
      answer.thoughts += thoughts;
      showProgress("Writing");
    }
    tokens = usage?.completion_tokens ?? tokens;
    const pace = timings?.predicted_per_second ?? (1000 * (tokens - 1)) / (performance.now() - first);
    const figures = [turn.name, `first token ${((first - turn.began) / 1000).toFixed(1)} s`];
    if (tokens > 1 && Number.isFinite(pace)) figures.push(`${speed(pace)} tokens/s`);
    if (first) answer.footer = figures.join(" · ");
    showMessages();
  }
}

async function converse(model, text) {
  const question = { role: "user", content: text };
  const answer = { role: "assistant", content: "", thoughts: "" };
  messages.push(question);
  const [path, body] = requestFor(model);
  messages.push(answer);
  turn = { name: model.name, began: performance.now(), stopper: new AbortController() };
  turn.timer = setInterval(showWait, 250, turn);
  draw(button, "Stop");
  showWait(turn);
  showMessages();
  log.scrollTop = log.scrollHeight;
  try {
    await stream(await send(path, body, turn.stopper.signal), answer);
  } catch (error) {
    answer.problem = turn.stopper.signal.aborted ? "Stopped." : error.message;
    question.isUnanswered = answer.isUnanswered = !answer.content; // many templates need the roles to alternate
  }
  clearInterval(turn.timer);
  turn = null;
  draw(button, "Send");
  showProgress("");
  showMessages();
}

byId("chat-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const model = models.find(({ name }) => name === choice.value);
  if (turn) {
    turn.stopper.abort();
  } else if (model && box.value.trim()) {
    converse(model, box.value);
    box.value = "";
  }
});

box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!turn) byId("chat-form").requestSubmit();
});

byId("chat-clear").addEventListener("click", () => {
  turn?.stopper.abort();
  messages = [];
  showMessages();
});
