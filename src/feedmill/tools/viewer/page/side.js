// The side panel: the chart of classes, or the audit's findings.

import { $, ask, element, errorText, linkTo, number, progressBar } from "./common.js";

export const FINDINGS = {
  near_duplicates: "Near duplicates",
  duplicates: "Exact duplicates",
  leaks: "Leaks between splits",
  label_conflicts: "Label conflicts",
  damaged: "Damaged rows",
  blank: "Blank images",
};
const MOST_BARS = 300;
const FEWEST_TO_SEARCH = 25;

const note = (text) => element("p", { className: "note" }, text);

function bar(name, count, share, view, isChosen) {
  const link = element("a", { className: "bar-line", href: linkTo(view), title: name },
    element("bdi", {}, name), element("small", {}, number(count)));
  link.style.setProperty("--share", `${100 * share}%`);
  if (isChosen) link.ariaCurrent = "true";
  return link;
}

function begin(title) {
  $("side-title").textContent = title ?? "";
  $("side").parentElement.hidden = title === null;
}

export async function showClasses(view, about, signal, insist = view.class) {
  begin(about.label);
  if (about.label === null) return;
  const waiting = (status) => $("chart").replaceChildren(progressBar(status));
  let classes;
  try {
    classes = await ask("classes", { split: view.split, insist }, signal, waiting);
  } catch (error) {
    if (!signal.aborted) $("chart").replaceChildren(errorText(error.message));
    return;
  }
  $("search").hidden = !(classes?.length >= FEWEST_TO_SEARCH);
  if (classes === null) {
    const onclick = () => showClasses(view, about, signal, 1);
    $("chart").replaceChildren(element("button", { onclick }, "Count the classes"),
      note("This reads every row's label, which may download all the data."));
    return;
  }
  if (!classes.length) return begin(null);
  const most = classes.reduce((high, entry) => Math.max(high, entry.rows), 1);
  ($("search").oninput = () => {
    const sought = $("search").hidden ? "" : $("search").value.toLowerCase();
    const found = classes.filter(({ name }) => name.toLowerCase().includes(sought));
    const shown = found.filter(({ name }, at) => at < MOST_BARS || name === view.class);
    $("chart").replaceChildren(...shown.map(({ name, rows }) => {
      const isChosen = name === view.class;
      return bar(name, rows, rows / most, { ...view, class: isChosen ? null : name }, isChosen);
    }), found.length > shown.length ? note(`Search for the other ${number(found.length - shown.length)}.`) : "");
  })();
}

export function showFindings(view, audit) {
  begin(audit ? "Findings" : null);
  if (!audit) return;
  $("search").hidden = true;
  const kinds = Object.keys(FINDINGS).filter((kind) => kind in audit.counts);
  const columns = audit.columns.slice(0, 8).join(", ") + (audit.columns.length > 8 ? ", …" : "");
  $("chart").replaceChildren(
    ...kinds.map((kind) =>
      bar(FINDINGS[kind], audit.counts[kind], 0, { audit: kind, plain: view.plain }, kind === view.audit)),
    note(`Compared by ${columns}.`), ...audit.notes.map(note));
}
