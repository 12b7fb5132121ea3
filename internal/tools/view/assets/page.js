
// Builds the page. All that a reader chooses is in one object of whole numbers, the view, which the address also holds.

const MAP_ROWS = 9;
const ENLARGEMENT = 1.5; // the chosen page is drawn at least this many times as long as in the map
const ANY = -1;
const THEMES = ["", "light", "dark"];
const SAVE_DELAY = 100; // milliseconds; browsers refuse a page that rewrites its address at every step of a gesture

class Viewer {
  constructor(model) {
    this.model = model;
    const update = (changes) => this.update(changes), choose = (t) => this.choose(t);
    this.chart = new Chart(byId("chart"), model, () => this.save());
    listenToMouse(this.chart, choose);
    listenToTouch(this.chart);
    listenToKeysAndButtons(this.chart, choose);
    this.map = new PageMap(byId("map"), model, ({ page }) => page && update({ page }));
    this.closeUp = new PageMap(byId("page"), model, ({ alloc }) => update({ alloc }));
    this.flame = new Flame(byId("flame"), model, (frame) => update({ frame }));
    this.tables = new Tables(model, update);
    this.showFixedParts();
    this.restore();
    this.listen();
  }

  // For each part of the view: its first value, its lowest and its highest.
  ranges() {
    const { model } = this, flag = [0, 0, 1], opened = [0, 0, 6], page = [0, 0, model.pages.size.length - 1];
    return {
      event: [model.failure ? model.end : model.live.peak, 0, model.end],
      from: [0, 0, this.chart.end], to: [this.chart.end, 0, this.chart.end],
      page, within: page, alloc: [0, 0, model.allocs.size.length - 1],
      label: [ANY, ANY, model.texts.length - 1], stream: [ANY, ANY, model.streams.length - 1],
      frame: [0, 0, Infinity], internals: flag, theme: [0, 0, THEMES.length - 1],
      "by-label": opened, "by-stream": opened, largest: opened, spilled: opened,
    };
  }

  // An address from before the file was written again, with other events, describes nothing here.
  restore() {
    const saved = new URLSearchParams(location.hash.slice(1)), valid = saved.get("of") === String(this.model.end);
    this.view = {};
    for (const [key, [first, low, high]] of Object.entries(this.ranges())) {
      const value = Number.parseInt(saved.get(key), 10);
      this.view[key] = valid && value >= low && value <= high ? value : first;
    }
    [this.chart.from, this.chart.to] = [this.view.from, this.view.to];
    this.redraw();
  }

  save() {
    clearTimeout(this.saving);
    this.saving = setTimeout(() => {
      const ranges = this.ranges(), view = { ...this.view, from: this.chart.from, to: this.chart.to };
      const changed = Object.entries(view).filter(([key, value]) => value !== ranges[key][0]);
      const hash = changed.length ? `#${new URLSearchParams([...changed, ["of", this.model.end]])}` : "";
      if (hash !== location.hash) history.replaceState(null, "", location.href.split("#")[0] + hash);
    }, SAVE_DELAY);
  }

  showFixedParts() {
    const { model } = this, { stacks } = model;
    byId("legend").append(
      ...this.chart.lines.map(({ name, colour }) => swatched(colour, name, "line")),
      ...(model.budget ? [swatched("danger", `budget, ${formatSize(model.budget)}`, "line")] : []),
      ...model.groups.map((name, group) => swatched(`group${group}`, model.groups.length > 1 ? name : `live (${name})`)),
      ...(model.hasSpills ? [swatched("spilled", "spilled to host memory")] : []),
      ...(model.failure?.bytes ? [swatched("danger", `refused, ${formatSize(model.failure.bytes)}`)] : []));
    byId("host-memory").hidden = !model.hasSpills;
    byId("by-label").hidden = model.allocs.label.every((label, alloc) => alloc === 0 || !model.texts[label]);
    byId("event").max = model.end;
    if (model.failure) byId("to-end").textContent = "Failure";
    byId("stacks").classList.toggle("empty", !stacks.count);
    byId("stack-advice").append(stacks.count ? "Some of this memory has no stack. " : "", ...withCode(stacks.advice));
  }

  listen() {
    const { model } = this, dark = matchMedia("(prefers-color-scheme: dark)");
    byId("to-live").onclick = () => this.choose(model.live.peak);
    byId("to-reserved").onclick = () => this.choose(model.reserved.peak);
    byId("to-spilled").onclick = () => this.choose(model.spilled.peak);
    byId("to-end").onclick = () => this.choose(model.end);
    byId("event").onchange = ({ target }) => this.choose(Math.round(target.value) || 0);
    byId("internals").onchange = ({ target }) => this.update({ internals: +target.checked, frame: 0 });
    byId("list-page").onclick = () => {
      this.update({ within: this.page, label: ANY, stream: ANY, frame: 0 });
      byId("filters").firstChild.focus();
    };
    if (model.refused) Object.assign(byId("inspect-request"), { hidden: false, onclick: () => this.update({ alloc: model.refused }) });
    this.listenToSteps();
    this.listenToInspector();

    byId("theme").onclick = () => {
      this.view.theme = THEMES.indexOf((this.view.theme ? THEMES[this.view.theme] === "dark" : dark.matches) ? "light" : "dark");
      this.redraw();
    };
    dark.onchange = () => this.redraw();
    addEventListener("hashchange", () => this.restore());
    // Unlike the window's resize event, this also sees a scroll bar appear.
    new ResizeObserver(() => {
      if (byId("chart").clientWidth !== this.chart.plot.width) requestAnimationFrame(() => this.redraw());
    }).observe(byId("chart"));
  }

  // Arrow keys step through the pages of the map, and through the allocations of the chosen page.
  listenToSteps() {
    const stepper = (key, list, current) => (by) => () => {
      const items = list();
      if (items.length) this.update({ [key]: items[clamp(items.indexOf(current()) + by, 0, items.length - 1)] });
    };
    const inPage = () => {
      const { allocs, page, offset } = this.state;
      return allocs.filter((alloc) => page[alloc] === this.page).sort((a, b) => offset[a] - offset[b]);
    };
    const pages = stepper("page", () => this.state.pages, () => this.page), allocs = stepper("alloc", inPage, () => this.view.alloc);
    for (const [id, step] of [["map", pages], ["page", allocs]]) {
      onKeys(byId(id), { ArrowLeft: step(-1), ArrowRight: step(1), Home: step(-Infinity), End: step(Infinity), Enter: step(0) });
    }
    byId("previous-page").onclick = pages(-1);
    byId("next-page").onclick = pages(1);
  }

  listenToInspector() {
    const inspector = byId("inspector");
    const close = () => {
      if (inspector.contains(document.activeElement)) this.focusByKey(this.opener);
      this.update({ alloc: 0 });
    };
    byId("close").onclick = close;
    addEventListener("keydown", (event) => event.key === "Escape" && this.view.alloc && close());
    new ResizeObserver(() => this.makeRoomForInspector()).observe(inspector);
  }

  // The inspector lies over the bottom of the window. The page's end, and what was just chosen, have to stay in sight.
  makeRoomForInspector(chosen) {
    document.documentElement.style.setProperty("--inspector", `${byId("inspector").offsetHeight}px`);
    chosen?.scrollIntoView({ block: "nearest" });
  }

  redraw() {
    document.documentElement.style.colorScheme = THEMES[this.view.theme];
    readPalette();
    this.chart.redraw();
    this.update({});
  }

  choose(t) {
    this.update({ event: clamp(t, 0, this.model.end) });
    this.chart.reveal(this.view.event);
  }

  update(changes) {
    const { model } = this, view = Object.assign(this.view, changes), focused = document.activeElement;
    const section = focused.closest("section");
    if (this.state?.t !== view.event) this.state = model.stateAt(view.event);
    if (this.tree?.internals !== view.internals) this.tree = new CallTree(model.stacks, model.allocs.stack, view.internals);
    if (view.frame >= this.tree.parent.length) view.frame = 0;
    this.showMoment();
    this.showStacks();
    this.showPages();
    this.tables.show(this.state, view, this.tree);
    showInspector(model, this.state, view.alloc);
    if (!focused.isConnected && !this.focusByKey(focused.dataset.key)) section?.querySelector("[data-key]")?.focus({ preventScroll: true });
    if (changes.alloc) this.enterInspector();
    this.save();
  }

  // The focus stays on the enlarged page, whose arrow keys choose the next slice.
  enterInspector() {
    const chosen = document.activeElement;
    this.makeRoomForInspector(chosen === document.body ? null : chosen);
    if (chosen.tagName !== "BUTTON") return;
    this.opener = chosen.dataset.key ?? chosen.id;
    byId("inspector").focus({ preventScroll: true });
  }

  focusByKey(key) {
    const found = document.querySelector(`[data-key="${key}"]`) ?? byId(key);
    found?.focus({ preventScroll: true });
    return found;
  }

  showMoment() {
    const { model, state } = this, { t } = state, summary = byId("moment");
    const live = model.live.values[t], reserved = model.reserved.values[t], spilled = model.spilled.values[t];
    const resident = live - spilled, slices = state.allocs.length - state.spilled.length;
    byId("event").value = t;
    Object.assign(summary.dataset, { event: t, live, reserved, spilled, pages: state.pages.length, slices });
    summary.title = `${formatCount(resident)} of ${formatCount(reserved)} bytes`;
    summary.textContent = `${formatSize(resident)} ${spilled ? "resident" : "live"} of ${formatSize(reserved)} reserved ` +
      `(${formatShare(resident, reserved)}) · ${spilled ? `${formatSize(spilled)} spilled · ` : ""}` +
      `${counted(slices, "slice")} in ${counted(state.pages.length, "page")}`;
    this.chart.mark(t);
    Object.assign(byId("chart"), { ariaValueNow: t, ariaValueMax: model.end, ariaValueText: `Event ${t}: ${summary.textContent}` });
  }

  showStacks() {
    const { model, state, view } = this;
    if (!model.stacks.count) return;
    byId("internals").checked = view.internals === 1;
    byId("stack-advice").hidden = state.allocs.every((alloc) => model.allocs.stack[alloc]);
    this.flame.show(this.tree, state, view.frame);
  }

  showPages() {
    const { model, state, view, map } = this;
    const page = (this.page = state.pages.includes(view.page) ? view.page : heaviest(state.pages, state.slices, 1)[0]);
    map.show(state, state.pages, page ? MAP_ROWS : 0);
    map.draw(page, view.alloc);
    this.closeUp.show(state, page ? [page] : [], page ? Math.max(Math.ceil(ENLARGEMENT * map.rowsOf(page)), 1) : 0);
    this.closeUp.draw(0, view.alloc);
    byId("page-title").textContent = page
      ? `Page ${model.pageName(page)}: ${pageFact(model, state, page)[1]}, ${counted(state.slices[page], "slice")}`
      : "No pages exist at this moment.";
    for (const id of ["previous-page", "next-page", "list-page"]) byId(id).hidden = !page;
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
