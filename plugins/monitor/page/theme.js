// Light or dark: as the system says, until the operator chooses.

import { byId } from "./dom.js";

const KEY = "flumen-theme";

export function setUpTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = localStorage.getItem(KEY) ?? "";
  byId("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (dataset.theme || system) === "dark" ? "light" : "dark";
    dataset.theme = next === system ? "" : next;
    localStorage.setItem(KEY, dataset.theme);
  });
}
