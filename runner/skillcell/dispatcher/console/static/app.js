// The frame around the pages, and which page an address leads to.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import approvals from "./pages/approvals.js";
import audit from "./pages/audit.js";
import call from "./pages/call.js";
import catalog from "./pages/catalog.js";
import overview from "./pages/overview.js";
import review from "./pages/review.js";
import signIn from "./pages/sign-in.js";
import trySkill from "./pages/try.js";
import { action, button, code, empty, field, problem, select } from "./widgets.js";

const { me } = api;
const REVIEWERS = ["operator", "admin", "auditor"];
// `roles` only decides what the menu shows: it is the API that refuses what a role may not do.
// A page with `system` also works when the operator has chosen the system instead of a tenant.
const PAGES = {
  overview: { title: "Overview", draw: overview, roles: REVIEWERS },
  catalog: { title: "Catalog", draw: catalog, roles: REVIEWERS },
  try: { title: "Try a skill", draw: trySkill, roles: ["operator", "admin", "agent"] },
  approvals: { title: "Approvals", draw: approvals, roles: ["approver"] },
  call: { title: "Trace a call", draw: call, roles: REVIEWERS },
  audit: { title: "Audit log", draw: audit, roles: REVIEWERS, system: true },
  review: { title: "Review", draw: review, roles: REVIEWERS },
};

// Aborted when the user leaves a page, which stops its requests and timers.
let visit = new AbortController();
// The elements around the page. Null while nobody is signed in.
let frame = null;

function leave() {
  visit.abort();
  visit = new AbortController();
  return visit.signal;
}

function currentRoute() {
  const [, name, search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const pages = Object.keys(PAGES).filter((one) => PAGES[one].roles.includes(me.role));
  return { name: name || pages[0], pages, params: Object.fromEntries(new URLSearchParams(search)) };
}

function content(page, params, signal) {
  if (!page) return empty("There is no such page for your role.", "The menu has those that you can use.");
  if (params.tenant && params.tenant !== me.tenant) {
    return empty(`This address is for the tenant ${params.tenant}.`, "Your token reaches no tenant of that name.");
  }
  if (me.tenant === api.SYSTEM && !page.system) {
    return empty(
      "Choose a tenant.",
      "The system has only an audit log. ",
      code("skillcell policy apply"),
      " makes a tenant.",
    );
  }
  return page.draw({ params, signal });
}

async function show({ focus = true } = {}) {
  if (!frame) return;
  const signal = leave();
  const { name, pages, params } = currentRoute();
  if (frame.picker) {
    if ([...frame.picker.options].some((one) => one.value === params.tenant)) frame.picker.value = params.tenant;
    me.tenant = frame.picker.value;
  }
  const item = (one) => h("a", { href: api.address(one), "aria-current": one === name && "page" }, PAGES[one].title);
  fill(frame.menu, pages.map(item));

  const page = pages.includes(name) ? PAGES[name] : null;
  const heading = h("h1", { tabindex: -1 }, page?.title ?? "Not found");
  const body = h("div.stack", h("p.muted", { role: "status" }, "Loading…"));
  document.title = `${heading.textContent} · Skillcell`;
  fill(frame.main, heading, body);
  if (focus) heading.focus();
  try {
    fill(body, await content(page, params, signal));
  } catch (error) {
    fill(
      body,
      problem(error),
      h(
        "p",
        button("Try again", () => show()),
      ),
    );
  }
}

function tenantPicker(tenants) {
  // The focus must stay in the picker, because each press of an arrow key changes the tenant.
  const onchange = ({ target }) => {
    history.pushState(null, "", api.address(currentRoute().name, { tenant: target.value }));
    show({ focus: false });
  };
  return select([...tenants, api.SYSTEM], null, { onchange });
}

async function enter() {
  await api.resume();
  const picker = me.role === "operator" && tenantPicker((await api.get("admin/site")).tenants);
  frame = { picker, menu: h("nav", { "aria-label": "Pages" }), main: h("main") };
  const trouble = h("div");
  const skip = (event) => {
    event.preventDefault();
    frame.main.querySelector("h1").focus();
  };
  const signOut = action(trouble, async () => {
    await api.signOut();
    history.replaceState(null, "", location.pathname);
    showSignIn();
  });
  const side = h(
    "header",
    h("p.brand", h("img", { src: "/console/icon.svg", alt: "" }), "Skillcell"),
    picker ? field("Tenant", picker) : h("p.tenant", h("span.muted", "Tenant"), me.tenant),
    frame.menu,
    h(
      "div.account",
      h("p", me.name, me.role !== me.name && h("span.muted", me.role)),
      button("Sign out", signOut),
      trouble,
    ),
  );
  fill(
    document.body,
    h("a.skip", { href: "#main", onclick: skip }, "Skip to the content"),
    h("div.frame", side, frame.main),
  );
  await show();
}

function showSignIn(error) {
  leave();
  frame = null;
  document.title = "Sign in · Skillcell";
  fill(document.body, signIn(enter, error));
  document.querySelector("input").focus();
}

function onSessionError(error) {
  if (api.endsSession(error)) localStorage.removeItem(api.CSRF);
  showSignIn(error);
}

addEventListener("hashchange", () => show());
addEventListener("sessionover", ({ detail }) => {
  if (frame) onSessionError(detail);
});
// Another tab has signed in or out.
addEventListener("storage", ({ key }) => {
  if (key === api.CSRF) location.reload();
});

if (localStorage.getItem(api.CSRF)) enter().catch(onSessionError);
else showSignIn();
