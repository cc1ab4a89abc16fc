// The ways to lay rows out: a grid of thumbnails, a table, and the audit's groups.

import { $, ask, counted, element, errorText, linkTo, number } from "./common.js";

const SMALL_CELL = 92, LARGE_CELL = 172, CAPTION = 26, PADDING = 20;
const TABLE_LINE = 34;

export function listOf(view, about) {
  const kind = about.groups !== null ? "groups" : about.image ? "grid" : "table";
  $("scroller").className = kind;
  $("scroller").style.removeProperty("--width");
  $("heading").replaceChildren();
  const source = kind === "groups" ? "groups" : "cards";
  return {
    count: about.groups ?? about.count,
    fetch: (start, count, signal) => ask(source, { ...view, start, count }, signal),
    ...{ grid, table, groups }[kind](view, about),
  };
}

const rowName = (view, card) =>
  card.row == null ? "" : `${view.audit && card.split ? `${card.split} ` : "#"}${card.row}`;

function rowLink(view, position, className, ...children) {
  const link = element("a", { className, href: linkTo({ ...view, open: position }) }, ...children);
  link.dataset.open = position;
  return link;
}

function tile(view, card, position) {
  if (!card) return element("div", { className: "tile" }, element("div", { className: "frame" }));
  const text = card.text ?? card.cells?.map(([, cell]) => cell).join("\n");
  const content = card.error ? errorText(card.error)
    : card.picture ? element("img", { src: card.picture, alt: "" })
    : element("p", {}, text);
  content.classList.toggle("coarse", Boolean(card.size) && Math.max(...card.size) <= 64);
  const link = rowLink(view, position, "tile", element("div", { className: "frame" }, content),
    element("div", { className: "caption" },
      element("bdi", {}, card.caption), element("small", {}, rowName(view, card))));
  link.title = card.error ?? card.caption ?? "";
  return link;
}

function grid(view, about) {
  const isSmall = about.is_small && !view.audit;
  $("scroller").classList.toggle("small", isSmall);
  return {
    blockSize: isSmall ? 48 : 12,
    measure(width) {
      const cell = isSmall ? SMALL_CELL : LARGE_CELL;
      const across = Math.max(2, Math.round((width - PADDING) / cell));
      return { across, height: Math.round((width - PADDING) / across) + CAPTION };
    },
    draw: (card, position) => tile(view, card, position),
  };
}

function table(view, { columns, hidden_columns: hidden }) {
  const kindOf = (column) => (column.is_number ? "number" : column.is_label ? "short" : "text");
  const least = (column) =>
    Math.max({ number: 112, short: 140, text: 240 }[kindOf(column)], Math.min(240, 8 * column.name.length + 28));
  const tracks = columns.map((c) => (kindOf(c) === "text" ? `minmax(${least(c)}px, 1fr)` : `${least(c)}px`));
  const first = view.audit ? 140 : 96;
  const style = $("scroller").style;
  style.setProperty("--tracks", [`${first}px`, ...tracks, hidden ? "140px" : ""].join(" "));
  style.setProperty("--width", `${columns.reduce((sum, c) => sum + least(c), first + (hidden && 140))}px`);
  $("heading").append(element("span", { className: "number" }, "row"),
    ...columns.map((column) => element("span", { className: kindOf(column), title: column.name },
      element("bdi", {}, column.name), element("small", {}, column.type))),
    hidden ? element("span", {}, element("small", {}, `${number(hidden)} more; open a row`)) : "");
  return {
    blockSize: 32,
    measure: () => ({ across: 1, height: TABLE_LINE }),
    draw(card, position) {
      if (!card) return element("div", { className: "line" });
      const cells = new Map(card.cells);
      const cell = (column) =>
        element("span", { className: kindOf(column) }, element("bdi", {}, cells.get(column.name)));
      return rowLink(view, position, "line", element("small", { className: "number" }, rowName(view, card)),
        ...(card.error ? [errorText(card.error)] : columns.map(cell)));
    },
  };
}

function groups(view, about) {
  $("scroller").classList.toggle("words", !about.image);
  return {
    blockSize: 4,
    measure: (width) => ({ across: Math.max(1, Math.floor(width / (about.image ? 500 : 880))), height: 212 }),
    draw(group, at) {
      if (!group || group.error) return element("div", { className: "group" }, group && errorText(group.error));
      const whole = element("a", { href: linkTo({ ...view, group: at }) }, counted(group.size, "row"));
      return element("div", { className: "group" },
        element("h3", {}, `Group ${number(at + 1)}`, whole),
        element("div", { className: "members" },
          ...group.cards.map((card, n) => tile(view, card, group.first + n))));
    },
  };
}
