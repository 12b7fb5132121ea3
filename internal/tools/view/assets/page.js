
// Builds the page. A user's text enters the document only as text nodes.

const MAP_ROWS = 9, TOTAL_ROWS = 8, LARGEST_ROWS = 15;
const palette = {};

const byId = (id) => document.getElementById(id);
const formatShare = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function swatched(colour, text, shape = "") {
  const swatch = element("i", `swatch ${shape}`);
  swatch.style.color = `var(--${colour})`;
  return element("span", "", swatch, text);
}

// A canvas cannot use CSS variables, so they are resolved through an element.
function readPalette() {
  const probe = document.body.appendChild(element("i"));
  const groups = Array.from({ length: GROUPS }, (_, group) => `group${group}`);
  for (const name of ["ground", "card", "rule", "text", "muted", "free", "peer", "spilled", ...groups]) {
    probe.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(probe).color;
  }
  probe.remove();
}

function showTip({ clientX: x, clientY: y }, heading, rows) {
  const tip = byId("tip");
  tip.replaceChildren(element("strong", "", heading), ...rows.flat().map((cell) => element("span", "", cell)));
  tip.hidden = false;
  const left = x + tip.offsetWidth + 36 > innerWidth ? x - tip.offsetWidth - 16 : x + 16;
  const top = Math.min(y + 16, innerHeight - tip.offsetHeight - 8);
  tip.style.transform = `translate(${Math.max(left, 0)}px, ${Math.max(top, 0)}px)`;
}

function hideTip() { byId("tip").hidden = true; }

function textCell(text, absent, colour) {
  const cell = element("td", text ? "" : "absent", colour ? swatched(colour, text || absent) : text || absent);
  cell.title = text;
  return cell;
}

function sizeCells(bytes, whole) {
  const size = element("td", "number", formatSize(bytes)), bar = element("i");
  size.title = `${formatCount(bytes)} bytes`;
  size.dataset.value = bytes;
  bar.style.width = `${whole ? (60 * bytes) / whole : 0}px`;
  return [size, element("td", "share", bar, formatShare(bytes, whole))];
}

// The heaviest few items, heaviest first, without sorting them all.
function heaviest(items, weights, count) {
  const best = [];
  for (const item of items) {
    let place = best.length;
    while (place > 0 && weights[item] > weights[best[place - 1]]) place--;
    if (place < count) best.splice(place, 0, item);
    if (best.length > count) best.pop();
  }
  return best;
}

// Fills a table with the live bytes under each key, which is a label or a stream.
function showTotals(table, model, state, keyOf, keyCount, nameCell) {
  const bytes = new Float64Array(keyCount), slices = new Int32Array(keyCount), keys = [];
  for (const alloc of state.allocs) {
    if (slices[keyOf[alloc]]++ === 0) keys.push(keyOf[alloc]);
    bytes[keyOf[alloc]] += model.allocs.size[alloc];
  }
  const live = model.live.values[state.t];
  const row = (name, count, sum) => element("tr", "", name, element("td", "number", formatCount(count)), ...sizeCells(sum, live));
  const shown = heaviest(keys, bytes, keys.length > TOTAL_ROWS + 1 ? TOTAL_ROWS : keys.length);
  const rows = shown.map((key) => row(nameCell(key), slices[key], bytes[key]));
  if (shown.length < keys.length) {
    const rest = (all, parts) => shown.reduce((sum, key) => sum - parts[key], all);
    rows.push(row(textCell("", `${formatCount(keys.length - shown.length)} others`), rest(state.allocs.length, slices), rest(live, bytes)));
  }
  table.tBodies[0].replaceChildren(...rows);
}

const streamCell = (model, stream) => textCell(model.streams[stream], "(unnamed)", `group${model.groupOf[stream]}`);
const labelCell = (model, label) => textCell(model.texts[label], "(no label)");

function showLargest(model) {
  const { allocs } = model, state = model.stateAt(model.live.peak), live = model.live.values[state.t];
  byId("peak").textContent = `${formatCount(state.allocs.length)} live after event ${formatCount(state.t)}`;
  byId("largest").tBodies[0].replaceChildren(...heaviest(state.allocs, allocs.size, LARGEST_ROWS).map((alloc) =>
    allocRow(model, alloc, allocs.born[alloc], live)));
}

// Spilled allocations are in no page, so the map cannot show them.
function showSpilled(model, state) {
  const bytes = model.spilled.values[state.t];
  byId("spilled-summary").textContent = `${formatCount(state.spilled.length)} after event ${formatCount(state.t)}, with ${formatSize(bytes)}`;
  byId("spilled").tBodies[0].replaceChildren(...heaviest(state.spilled, model.allocs.size, LARGEST_ROWS).map((alloc) =>
    allocRow(model, alloc, model.spillsOf(alloc, state.t).at(-1), bytes)));
}

function allocRow(model, alloc, since, whole) {
  const { allocs } = model;
  return element("tr", "",
    textCell(model.allocName(alloc)), labelCell(model, allocs.label[alloc]), streamCell(model, allocs.stream[alloc]),
    element("td", "number", formatCount(since)),
    element("td", "number", allocs.died[alloc] === NEVER ? "never" : formatCount(allocs.died[alloc])),
    ...sizeCells(allocs.size[alloc], whole));
}

class Viewer {
  constructor(model) {
    this.model = model;
    this.chart = new Chart(byId("chart"), model, (t) => this.choose(t));
    this.map = new PageMap(byId("map"), model, MAP_ROWS, (page) => page && this.choosePage(page));
    this.closeUp = new PageMap(byId("page"), model, 1);
    byId("legend").append(
      ...this.chart.lines.map(({ name, colour }) => swatched(colour, name, "line")),
      ...model.groups.map((name, group) => swatched(`group${group}`, model.groups.length > 1 ? name : `live (${name})`)));
    if (model.hasSpills) byId("legend").append(swatched("spilled", "spilled to host memory"));
    byId("host-memory").hidden = !model.hasSpills;
    byId("by-label").hidden = model.allocs.label.every((label, alloc) => alloc === 0 || !model.texts[label]);
    showLargest(model);
    this.choose(model.live.peak);
    this.listen();
  }

  listen() {
    const { model } = this, dark = matchMedia("(prefers-color-scheme: dark)"), root = document.documentElement.style;
    byId("reset").onclick = () => this.chart.show(0, Infinity);
    byId("to-live").onclick = () => this.choose(model.live.peak);
    byId("to-reserved").onclick = () => this.choose(model.reserved.peak);
    byId("to-spilled").onclick = () => this.choose(model.spilled.peak);
    byId("to-end").onclick = () => this.choose(model.end);
    byId("event").max = model.end;
    byId("event").onchange = ({ target }) => this.choose(Math.min(Math.max(Math.round(target.value) || 0, 0), model.end));
    byId("theme").onclick = () => {
      root.colorScheme = (root.colorScheme ? root.colorScheme === "dark" : dark.matches) ? "light" : "dark";
      this.redraw();
    };
    dark.onchange = () => this.redraw();
    // Unlike the window's resize event, this also sees a scroll bar appear.
    new ResizeObserver(() => {
      if (byId("chart").clientWidth !== this.chart.plot.width) requestAnimationFrame(() => this.redraw());
    }).observe(byId("chart"));
  }

  redraw() {
    readPalette();
    this.chart.redraw();
    this.choose(this.state.t);
  }

  choose(t) {
    const { model } = this, state = (this.state = model.stateAt(t));
    const live = model.live.values[t], reserved = model.reserved.values[t], spilled = model.spilled.values[t];
    const summary = byId("moment"), resident = live - spilled, slices = state.allocs.length - state.spilled.length;
    this.chart.mark(t);
    byId("event").value = t;
    Object.assign(summary.dataset, { event: t, live, reserved, spilled, pages: state.pages.length, slices });
    summary.title = `${formatCount(resident)} of ${formatCount(reserved)} bytes`;
    summary.textContent = `${formatSize(resident)} ${spilled ? "resident" : "live"} of ${formatSize(reserved)} reserved ` +
      `(${formatShare(resident, reserved)}) · ${spilled ? `${formatSize(spilled)} spilled · ` : ""}` +
      `pages: ${formatCount(state.pages.length)} · slices: ${formatCount(slices)}`;
    showSpilled(model, state);
    this.map.show(state, state.pages);
    this.choosePage(state.pages.includes(this.page) ? this.page : heaviest(state.pages, state.slices, 1)[0]);
    showTotals(byId("by-label"), model, state, model.allocs.label, model.texts.length, (label) => labelCell(model, label));
    showTotals(byId("by-stream"), model, state, model.allocs.stream, model.streams.length, (stream) => streamCell(model, stream));
  }

  choosePage(page) {
    const { model, state } = this;
    this.page = page;
    this.map.draw(page);
    this.closeUp.show(state, page ? [page] : []);
    this.closeUp.draw(0);
    byId("page-title").textContent = page
      ? `Page ${model.pageName(page)}: ${describeUse(model, state, page)}. Grey is free. Click any page above to enlarge it here.`
      : "No pages exist at this moment.";
  }
}

readPalette();
Model.load(JSON.parse(byId("data").textContent))
  .then((model) => {
    new Viewer(model);
    performance.mark("ready");
    document.body.dataset.state = "ready";
  })
  .catch((error) => {
    byId("notes").append(element("li", "", `The charts could not be drawn: ${error}`));
    document.body.dataset.state = "failed";
    console.error(error);
  });
