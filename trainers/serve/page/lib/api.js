// Asking the server.

const TOKEN_KEY = "tidegraph-token";

export class NeedsToken extends Error {}

/** The server has understood the question, and says what is wrong with it. */
export class BadQuestion extends Error {}

export const token = {
  get: () => localStorage.getItem(TOKEN_KEY),
  set: (text) => localStorage.setItem(TOKEN_KEY, text),
};

/** Leaves out the parameters that have no value. */
export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Returns the `answers` and `about` of a route. */
export async function ask(route, parameters = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(`api/${route}${queryString(parameters)}`, { headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) throw new NeedsToken();
  const { error } = await response.json().catch(() => ({ error: "The server has failed." }));
  throw response.status === 400 ? new BadQuestion(error) : new Error(error);
}
