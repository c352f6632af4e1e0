// Shows the view that the URL names, and shows it again when the server has a newer version.

import { ask, NeedsToken } from "./lib/api.js";
import { element } from "./lib/dom.js";
import { duration, lastEvent } from "./lib/format.js";
import { currentRoute, go, link } from "./lib/routes.js";
import { nameBox } from "./parts/name_box.js";
import { notice } from "./parts/sections.js";
import { actorView } from "./views/actor.js";
import { busiestView } from "./views/busiest.js";
import { entityView } from "./views/entity.js";
import { pairView } from "./views/pair.js";
import { recordView } from "./views/record.js";
import { snapshotsView } from "./views/snapshots.js";
import { tokenView } from "./views/token.js";
import { watchView } from "./views/watch.js";

const CHECK_MILLISECONDS = 10_000;
const LEARNERS = {
  diffutkg: {
    views: { "": watchView, actor: actorView, pair: pairView, record: recordView },
    navigation: { "": "Watch list", record: "Track record" },
    search: { view: "actor", label: "Search for an actor" },
  },
  clkge: {
    views: { "": busiestView, entity: entityView, record: snapshotsView },
    navigation: { "": "Entities", record: "Track record" },
    search: { view: "entity", label: "Search for an entity" },
  },
};

const [main, navigation, search, freshness] = ["view", "navigation", "search", "freshness"].map(
  (id) => document.getElementById(id),
);
let latestRender = 0;
let shownVersion = null;

async function render({ isNavigation = false } = {}) {
  const number = ++latestRender;
  main.setAttribute("aria-busy", "true");
  const { nodes, version } = await build(currentRoute());
  if (number !== latestRender) return; // The reader has moved on meanwhile.

  const focused = main.contains(document.activeElement) ? document.activeElement.id : "";
  main.replaceChildren(element("div", { class: "stack" }, nodes));
  main.setAttribute("aria-busy", "false");
  shownVersion = version;
  const heading = main.querySelector("h1");
  document.title = heading ? `${heading.textContent} · Tidegraph` : "Tidegraph";
  // A control that is still there keeps the focus. Otherwise a keyboard starts at the heading.
  const control = focused && document.getElementById(focused);
  if (control) {
    control.focus({ preventScroll: true });
  } else if (isNavigation) {
    heading?.focus({ preventScroll: true });
    window.scrollTo(0, 0);
  }
}

async function build({ view, parameters }) {
  try {
    const status = await ask("status");
    const learner = LEARNERS[status.about.learner];
    showHeader(learner, view);
    showFreshness(status.about);
    const nodes = Object.hasOwn(learner.views, view)
      ? await learner.views[view](parameters, status)
      : notice("There is no such view. ", link("", {}, "Go to the start."));
    return { nodes, version: versionOf(status.about) };
  } catch (error) {
    const nodes = error instanceof NeedsToken ? tokenView(render) : notice(error.message);
    return { nodes, version: null };
  }
}

function showHeader(learner, current) {
  navigation.replaceChildren(
    ...Object.entries(learner.navigation).map(([view, label]) =>
      link(view, {}, label, { "aria-current": view === current && "page" }),
    ),
  );
  if (!search.firstChild) {
    const { view, label } = learner.search;
    const onChoose = (name) => go(view, { name });
    search.append(nameBox({ id: "search-box", kind: "entity", label, onChoose, clears: true }));
  }
}

function showFreshness(about) {
  const parts = [
    about.last_event !== undefined && `Events up to ${lastEvent(about)}`,
    `Model version ${about.model_version}, trained ${duration(about.model_age_seconds)} ago`,
    about.synthetic && "Synthetic data",
  ];
  say(parts.filter(Boolean).join(" · "), about.problem);
}

function say(text, problem) {
  const line = problem ? `${text} · ${problem}` : text;
  // A screen reader would read out even an unchanged line.
  if (freshness.textContent !== line) freshness.textContent = line;
  freshness.classList.toggle("troubled", Boolean(problem));
}

function versionOf(about) {
  return `${about.model_version}/${about.store_version}`;
}

async function checkForNewVersion() {
  try {
    const { about } = await ask("status");
    showFreshness(about);
    const field = document.activeElement;
    const isTyping = field.matches("main input") && field.value !== field.defaultValue;
    const isBusy = main.getAttribute("aria-busy") === "true";
    if (versionOf(about) !== shownVersion && !isTyping && !isBusy) await render();
  } catch (error) {
    if (!(error instanceof NeedsToken)) say("What you see may be out of date", error.message);
  }
  setTimeout(checkForNewVersion, CHECK_MILLISECONDS);
}

window.addEventListener("hashchange", () => render({ isNavigation: true }));
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    document.getElementById("search-box")?.focus();
  }
});
await render();
setTimeout(checkForNewVersion, CHECK_MILLISECONDS);
