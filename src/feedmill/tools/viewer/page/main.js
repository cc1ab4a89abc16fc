// Shows whatever the address says. Every control only changes the address.

import { $, address, ask, counted, element, errorText, go, linkTo, listed, number, progressBar } from "./common.js";
import { showDetail } from "./detail.js";
import { listOf } from "./lists.js";
import { Scroller } from "./scroller.js";
import { FINDINGS, showClasses, showFindings } from "./side.js";

const overview = await ask("overview", {});
let shown = { key: null };

function showTabs(view) {
  const tab = (name, target, isChosen) =>
    element("a", { href: linkTo({ ...target, plain: view.plain }), ariaCurrent: isChosen ? "page" : null }, name);
  const split = view.split ?? overview.splits[0];
  $("tabs").replaceChildren(
    ...overview.splits.map((name) => tab(name ?? "Rows", { split: name }, view.audit == null && name === split)),
    tab("Audit", { audit: "" }, view.audit != null));
}

function showToolbar(view, about) {
  const isAudit = view.audit != null;
  const rows = counted(about.count, "row");
  $("count").textContent = !isAudit ? (view.class == null ? rows : `${number(about.count)} of ${counted(about.rows, "row")}`)
    : `${FINDINGS[view.audit]}: ${about.groups === null ? "" : `${counted(about.groups, "group")}, `}${rows}`;
  $("clear").hidden = view.class == null && view.group == null;
  $("clear").textContent = `${view.class ?? `Group ${number(Number(view.group) + 1)}`} ×`;
  $("clear").href = linkTo({ ...view, class: null, group: null, at: view.group });
  $("shuffle").hidden = $("jump").hidden = isAudit;
  $("unshuffle").hidden = view.shuffle == null;
  $("unshuffle").href = linkTo({ ...view, shuffle: null });
  $("row").max = about.rows - 1;
  for (const button of [$("marks"), $("detail-marks")]) {
    button.hidden = !about.marked;
    button.ariaCurrent = view.plain == null ? "true" : null;
    button.href = linkTo({ ...view, plain: view.plain == null ? 1 : null });
  }
  $("notice").hidden = !about.fault;
  $("notice").textContent = `This split is damaged, so rows may be missing. ${about.fault}`;
}

async function showList(view, signal) {
  const waiting = (status) => $("status").replaceChildren(progressBar(status));
  if (view.audit != null) {
    const audit = await ask("audit", {}, signal, (status) => (showFindings(view, null), waiting(status)));
    if (!view.audit) {
      const kinds = Object.keys(FINDINGS).filter((kind) => kind in audit.counts);
      return go({ ...view, audit: kinds.find((kind) => audit.counts[kind]) ?? kinds[0] }, { replace: true });
    }
    showFindings(view, audit);
  }
  const about = await ask("view", view, signal, waiting);
  if (view.audit == null) showClasses(view, about, signal);
  showToolbar(view, about);
  $("toolbar").inert = false;
  $("status").replaceChildren(about.count ? "" : element("p", { className: "note" }, view.audit ? "None found." : "No rows."));
  const remember = (first) => history.replaceState(null, "", linkTo({ ...address(), at: first || null }));
  Object.assign(shown, { about, scroller: new Scroller(listOf(view, about), position(address().at), remember) });
  if (!$("detail").open) $("scroller").focus();
}

const position = (text) => Math.max(0, Math.floor(Number(text)) || 0);

async function show() {
  const view = listed();
  const key = JSON.stringify(Object.entries(view).sort());
  if (key !== shown.key) {
    shown.request?.abort();
    shown.scroller?.end();
    const { signal } = (shown = { key, request: new AbortController() }).request;
    showTabs(view);
    $("toolbar").inert = true;
    $("heading").replaceChildren();
    $("status").replaceChildren();
    await showList(view, signal).catch((error) => {
      if (!signal.aborted) $("status").replaceChildren(errorText(error.message));
    });
    if (signal.aborted) return;
  } else if (shown.scroller && position(address().at) !== shown.scroller.first) {
    shown.scroller.show(position(address().at));
  }
  if (!shown.about) return $("detail").close();
  const { open } = address();
  if (open != null && shown.about.groups === null) shown.scroller.reveal(position(open));
  showDetail({ ...view, open }, shown.about);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const target = Object.fromEntries(new URL(link.href).searchParams);
  const { at, open } = address();
  go({ ...(link.dataset.open ? { at } : link.id.endsWith("marks") ? { at, open } : {}), ...target });
});
addEventListener("popstate", show);
addEventListener("viewchange", show);

$("shuffle").onclick = () => go({ ...listed(), shuffle: Math.floor(Math.random() * 1e6) });
$("jump").onsubmit = (event) => {
  event.preventDefault();
  const row = $("row").valueAsNumber;
  $("row").value = "";
  go({ ...listed(), class: null, shuffle: null, at: row, open: row });
};

document.title = `${overview.title} – feedmill`;
$("title").textContent = $("title").title = overview.title;
const narrow = matchMedia("(max-width: 720px)");
(narrow.onchange = () => ($("side").open = !narrow.matches))();
show();
