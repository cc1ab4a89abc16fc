// One row in full, over the list.

import { $, address, ask, element, errorText, go, listed, number } from "./common.js";

const dialog = $("detail");
let request, count = 0;

function picture(column) {
  const image = element("img", { src: column.picture, alt: column.name });
  image.classList.toggle("coarse", Math.max(...column.size) <= 256);
  return image;
}

function stage(column) {
  if (!column.picture) return element("div", { id: "stage" }, errorText(column.error ?? column.text));
  const made = element("div", { id: "stage", title: "Click for the actual size" }, picture(column));
  made.onclick = () => made.classList.toggle("actual");
  return made;
}

function entry(name, type, ...values) {
  return [element("dt", {}, element("bdi", {}, name), element("small", {}, type)), element("dd", {}, ...values)];
}

function columnEntry(column) {
  if (!column.picture) return entry(column.name, column.type, column.error ? errorText(column.error) : column.text);
  return entry(column.name, column.type, `${column.size[1]} wide, ${column.size[0]} high`,
    !column.is_main && picture(column), ...column.notes.map((note) => element("p", { className: "note" }, note)));
}

export async function showDetail(view, about) {
  request?.abort();
  if (view.open == null) return dialog.close();
  const { signal } = (request = new AbortController());
  const position = Number(view.open);
  count = about.count;
  $("previous").disabled = position <= 0;
  $("next").disabled = position >= count - 1;
  $("position").textContent = `${number(position + 1)} of ${number(count)}`;
  if (!dialog.open) {
    $("detail-title").textContent = "";
    $("detail-body").replaceChildren();
    dialog.showModal();
  }
  dialog.ariaBusy = "true";
  try {
    const row = await ask("row", view, signal);
    const main = row.columns.find((column) => column.is_main);
    const place = row.record === null ? "" : `record ${number(row.record)}`;
    $("detail-title").textContent = `${row.split ? `${row.split}, row` : "Row"} ${row.row}`;
    $("detail-body").replaceChildren(main ? stage(main) : "",
      element("dl", {}, row.error && errorText(row.error), ...row.columns.flatMap(columnEntry),
        ...(row.file ? entry("From", place, row.file) : [])));
  } catch (error) {
    if (signal.aborted) return;
    $("detail-body").replaceChildren(element("dl", {}, errorText(error.message)));
  }
  dialog.ariaBusy = "false";
}

function step(by) {
  const open = Number(address().open) + by;
  if (open >= 0 && open < count) go({ ...address(), open }, { replace: true });
}

const close = () => go({ ...listed(), at: address().at });

$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("close").onclick = close;
dialog.onclick = (event) => event.target === dialog && close();
dialog.oncancel = close;
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!dialog.open || !by || event.altKey || event.metaKey) return;
  event.preventDefault();
  step(by);
});
