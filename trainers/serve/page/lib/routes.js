// Each view and its options are in the URL, as #/view?name=value, so that it can be shared.

import { queryString } from "./api.js";
import { element } from "./dom.js";

export function currentRoute() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, parameters, content, attributes = {}) {
  return element("a", { href: address(view, parameters), ...attributes }, content);
}

export function go(view, parameters) {
  location.hash = address(view, parameters);
}

/** The view and the parameters of the current route, with some of the latter changed. */
export function changed(changes) {
  const { view, parameters } = currentRoute();
  return [view, { ...parameters, ...changes }];
}

function address(view, parameters) {
  return `#/${view}${queryString(parameters)}`;
}
