// A list of any length, of which only the lines on the screen exist or are fetched.

import { $ } from "./common.js";

const MOST_PIXELS = 8e6; // Browsers cap an element's height, so a longer list is scaled to this.
const KEPT_BLOCKS = 40;
const REST_MS = 60; // Nothing is fetched for what only flies past.

const scroller = $("scroller");

export class Scroller {
  // `list` has count, blockSize, measure(width) -> {across, height}, fetch(start, count, signal),
  // and draw(item, position), whose item is undefined until it has come.
  constructor(list, first, onMove) {
    Object.assign(this, { list, onMove, blocks: new Map(), drawn: new Map(), top: 0 });
    this.ended = new AbortController();
    const options = { signal: this.ended.signal, passive: false };
    scroller.addEventListener("scroll", () => this.scrolled(), options);
    scroller.addEventListener("wheel", (event) => this.wheel(event), options);
    scroller.addEventListener("keydown", (event) => this.key(event), options);
    this.sizes = new ResizeObserver(() => this.layOut(this.first));
    this.sizes.observe(scroller);
    this.layOut(first);
  }

  end() {
    this.ended.abort();
    this.sizes.disconnect();
    clearTimeout(this.resting);
    this.blocks.forEach((block) => block.request.abort());
    $("lines").replaceChildren();
    $("extent").style.height = 0;
  }

  layOut(first) {
    Object.assign(this, this.list.measure(scroller.clientWidth));
    this.room = scroller.clientHeight - $("heading").offsetHeight;
    const length = Math.ceil(this.list.count / this.across) * this.height;
    this.travel = Math.max(0, length - this.room);
    this.scale = length > MOST_PIXELS ? this.travel / (MOST_PIXELS - this.room) : 1;
    $("extent").style.height = `${Math.min(length, MOST_PIXELS)}px`;
    scroller.style.setProperty("--across", this.across);
    scroller.style.setProperty("--line", `${this.height}px`);
    this.show(first);
  }

  show(position) {
    this.moveTo(Math.floor(position / this.across) * this.height);
    this.first = position;
  }

  reveal(position) {
    const top = Math.floor(position / this.across) * this.height;
    this.moveTo(Math.min(top, Math.max(this.top, top + this.height - this.room)));
  }

  moveTo(top) {
    this.top = Math.max(0, Math.min(top, this.travel));
    scroller.scrollTop = this.top / this.scale;
    this.placed = scroller.scrollTop;
    this.draw();
  }

  scrolled() {
    if (scroller.scrollTop === this.placed) return;
    this.placed = scroller.scrollTop;
    this.top = Math.min(this.placed * this.scale, this.travel);
    this.draw();
  }

  // In a scaled list the browser's own steps would leap over rows.
  wheel(event) {
    if (this.scale === 1 || event.ctrlKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
    event.preventDefault();
    this.moveTo(this.top + event.deltaY * [1, 32, this.room][event.deltaMode]);
  }

  key(event) {
    const page = this.room - this.height / 2;
    const step = { ArrowDown: 64, ArrowUp: -64, PageDown: page, PageUp: -page, " ": page }[event.key];
    if (this.scale === 1 || !step) return;
    event.preventDefault();
    this.moveTo(this.top + step);
  }

  draw() {
    const { count, blockSize } = this.list;
    const line = Math.floor(this.top / this.height);
    this.first = line * this.across;
    this.stop = Math.min(count, Math.ceil((this.top + this.room) / this.height) * this.across);
    const drawn = new Map();
    for (let position = this.first; position < this.stop; position++) {
      const item = this.blocks.get(Math.floor(position / blockSize))?.items?.[position % blockSize];
      const before = this.drawn.get(position);
      const isCurrent = before && before.item === item;
      drawn.set(position, isCurrent ? before : { item, node: this.list.draw(item, position) });
    }
    // Nodes that stay are left in place, so that they keep the focus and a click in progress.
    this.drawn.forEach((old, position) => drawn.get(position) === old || old.node.remove());
    [...drawn.values()].forEach(({ node }, at) => {
      const there = $("lines").children[at];
      if (there !== node) $("lines").insertBefore(node, there ?? null);
    });
    this.drawn = drawn;
    $("lines").style.top = `${this.placed - this.top + line * this.height}px`;
    clearTimeout(this.resting);
    this.resting = setTimeout(() => this.rest(), this.blocks.size ? REST_MS : 0);
  }

  rest() {
    const { blockSize } = this.list;
    const first = Math.floor(this.top / this.height) * this.across;
    const [low, high] = [Math.floor(first / blockSize), Math.ceil(this.stop / blockSize)];
    for (const [number, block] of this.blocks) {
      const isNeeded = low <= number && number < high;
      if (!isNeeded && (!block.items || block.failed || this.blocks.size > KEPT_BLOCKS)) {
        block.request.abort();
        this.blocks.delete(number);
      }
    }
    for (let number = low; number < high; number++) if (!this.blocks.has(number)) this.load(number);
    this.onMove(this.first);
  }

  async load(number) {
    const { blockSize } = this.list;
    const block = { request: new AbortController() };
    this.blocks.set(number, block);
    try {
      block.items = await this.list.fetch(number * blockSize, blockSize, block.request.signal);
    } catch (error) {
      if (block.request.signal.aborted) return;
      Object.assign(block, { failed: true, items: Array(blockSize).fill({ error: error.message }) });
    }
    const first = this.first;
    this.draw();
    this.first = first;
  }
}
