// Sends requests to the gateway, with the key that this browser stores.

const STORED = "llamarig-key";
const PATIENCE_MS = 12000;
const CUT_OFF = "The gateway cannot be reached.";

export const key = {
  get: () => localStorage.getItem(STORED),
  set: (text) => localStorage.setItem(STORED, text),
  forget: () => localStorage.removeItem(STORED),
};

export class Refusal extends Error {
  // The status is 0 if there was no answer.
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Returns the response, or throws a Refusal if it is not OK. The path is relative to the page.
export async function send(path, body, signal) {
  const headers = { Authorization: `Bearer ${key.get()}`, "Content-Type": "application/json" };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  let response;
  try {
    response = await fetch(path, { headers, signal, ...options });
  } catch {
    throw new Refusal(CUT_OFF, 0);
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new Refusal(answer?.error?.message ?? `The gateway answers with HTTP ${response.status}.`, response.status);
}

export async function ask(route, body) {
  const response = await send(`api/${route}`, body, AbortSignal.timeout(PATIENCE_MS));
  return response.json().catch(() => Promise.reject(new Refusal(CUT_OFF, 0)));
}
