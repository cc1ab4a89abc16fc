// Making elements, asking the server, and the view that the address holds.

export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Strings among the children become text nodes, so the data's text is never parsed as markup.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export const errorText = (message) => element("p", { className: "error" }, message);

function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return new URLSearchParams(given).toString();
}

// The server answers 202 with its progress until long work is done.
export async function ask(name, parameters, signal, onProgress) {
  for (;;) {
    const response = await fetch(`/api/${name}?${query(parameters)}`, { signal }).catch((error) => {
      throw signal?.aborted ? error : new Error("feedmill view has ended. Start it again, and reload.");
    });
    const answer = await response.json();
    signal?.throwIfAborted();
    if (!response.ok) throw new Error(answer.error);
    if (response.status !== 202) return answer;
    onProgress?.(answer);
  }
}

export function progressBar({ label, done, total, unit }) {
  const amount = (value) => (unit === "bytes" ? `${number(Math.round(value / 1e6))} MB` : number(value));
  const figures = total ? `${amount(done)} of ${amount(total)}` : done ? amount(done) : "";
  return element("div", { className: "progress" }, element("span", {}, label),
    element("progress", total ? { max: total, value: done } : {}), element("small", {}, figures));
}

// split, class, shuffle, audit, group and plain say what is listed. `at` is the first position on
// the screen, and `open` the position whose row is open.
export const address = () => Object.fromEntries(new URLSearchParams(location.search));
export const linkTo = (view) => `/?${query(view)}`;

export function listed({ at, open, ...rest } = address()) {
  return rest;
}

export function go(view, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(view));
  dispatchEvent(new Event("viewchange"));
}
