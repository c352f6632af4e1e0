// Asks for the server's token. The browser keeps it, so that it is in no URL that gets shared.

import { token } from "../lib/api.js";
import { element } from "../lib/dom.js";
import { field } from "../parts/controls.js";
import { heading, notice } from "../parts/sections.js";

export function tokenView(onEntered) {
  const input = element("input", {
    id: "token",
    type: "password",
    required: "",
    pattern: "\\s*[!-~]+\\s*", // Other characters could not be sent in a header.
    "aria-label": "Token",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    onEntered();
  };
  return [
    heading(
      "This server needs a token",
      "Whoever runs it can give you one. This browser will keep it.",
    ),
    element(
      "form",
      { class: "controls", onsubmit },
      field("Token", input),
      element("button", {}, "Open"),
    ),
    token.get() && notice("The server has refused the last token."),
  ];
}
