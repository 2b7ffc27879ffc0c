// Asking the operator for the agent's token.

import { hasToken, setToken } from "./api.js";
import { html } from "./dom.js";

export function tokenForm() {
  const request = hasToken() ? "That is not the agent’s token." : "This needs the agent’s token.";
  return html(
    "form.token",
    {},
    html("p", {}, request, html("span.muted", {}, " Its log says where to find it.")),
    html("input", { type: "password", name: "token", "aria-label": "Token", autocomplete: "off" }),
    html("button", {}, "Unlock"),
  );
}

/** @param {() => void} retry */
export function onToken(retry) {
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!(event.target instanceof HTMLFormElement)) return;
    setToken(String(new FormData(event.target).get("token")));
    retry();
  });
}
