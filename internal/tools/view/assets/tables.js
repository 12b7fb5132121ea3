
// The tables, which all describe the chosen moment.

const TOTAL_ROWS = 8, ALLOC_ROWS = 15;
const MORE_ROWS = 10; // opening the rest of a table multiplies its rows by this
const STILL_LIVE = "live at the end"; // a page cannot know what happened after its last event

const numberCell = (text, className = "") => element("td", `number ${className}`, text);
const textOr = (text, absent) => text || element("span", "absent", absent);
const streamText = (model, stream) => swatched(`group${model.groupOf[stream]}`, textOr(model.streams[stream], "(unnamed)"));
const labelText = (model, label) => textOr(model.texts[label], "(no label)");

function sizeCells(bytes, whole) {
  const size = numberCell(formatSize(bytes)), bar = element("i");
  size.title = `${formatCount(bytes)} bytes`;
  size.dataset.value = bytes;
  bar.style.width = `${whole ? (60 * bytes) / whole : 0}px`;
  return [size, element("td", "share", bar, formatShare(bytes, whole))];
}

class Tables {
  constructor(model, update) { Object.assign(this, { model, update }); }

  // Lists the heaviest items, and the rest as one row that can be opened. cells gives an item's cells before its size,
  // and restCells those of the rest after the first.
  fill(id, view, { items, bytes, whole, rows, cells, restCells }) {
    const opened = view[id], limit = rows * MORE_ROWS ** opened, body = document.createElement("tbody");
    const shown = heaviest(items, bytes, items.length > limit + 1 ? limit : items.length);
    for (const item of shown) body.append(element("tr", "", ...cells(item), ...sizeCells(bytes[item], whole)));
    if (shown.length < items.length) {
      const rest = (values) => items.reduce((sum, item) => sum + values[item], 0) - shown.reduce((sum, item) => sum + values[item], 0);
      const more = button(`${id}-rows`, "link more", () => this.update({ [id]: opened + 1 }), `${formatCount(items.length - shown.length)} others`);
      body.append(element("tr", "", element("td", "", more), ...restCells(rest), ...sizeCells(rest(bytes), whole)));
    }
    if (opened && shown.length > rows + 1) {
      body.append(element("tr", "", element("td", "", button(`${id}-rows`, "link fewer", () => this.update({ [id]: 0 }), "fewer"))));
    }
    byId(id).tBodies[0].replaceWith(body);
  }

  // The live bytes of each label or stream. Choosing one lists its allocations.
  showTotals(state, view, kind, keyCount, nameOf) {
    const { model } = this, keyOf = model.allocs[kind];
    const bytes = new Float64Array(keyCount), slices = new Int32Array(keyCount), items = [];
    for (const alloc of state.allocs) {
      if (slices[keyOf[alloc]]++ === 0) items.push(keyOf[alloc]);
      bytes[keyOf[alloc]] += model.allocs.size[alloc];
    }
    const cells = (key) => {
      const chosen = view[kind] === key;
      const name = button(kind + key, "link", () => this.update({ [kind]: chosen ? ANY : key }), nameOf(model, key));
      name.ariaPressed = chosen;
      return [element("td", "", name), numberCell(formatCount(slices[key]), "count")];
    };
    this.fill(`by-${kind}`, view, {
      items, bytes, whole: model.live.values[state.t], rows: TOTAL_ROWS, cells,
      restCells: (rest) => [numberCell(formatCount(rest(slices)), "count")],
    });
  }

  showAllocs(id, view, items, whole, since) {
    const { model } = this, { allocs } = model;
    const cells = (alloc) => {
      const name = button(id + alloc, "link", () => this.update({ alloc }), model.allocName(alloc));
      name.ariaPressed = view.alloc === alloc;
      return [
        element("td", "", name), element("td", "", labelText(model, allocs.label[alloc])),
        element("td", "stream", streamText(model, allocs.stream[alloc])), numberCell(formatCount(since(alloc)), "when"),
        numberCell(allocs.died[alloc] === NEVER ? STILL_LIVE : formatCount(allocs.died[alloc]), "when"),
      ];
    };
    const restCells = () => ["", "stream", "when", "when"].map((className) => element("td", className));
    this.fill(id, view, { items, bytes: allocs.size, whole, rows: ALLOC_ROWS, cells, restCells });
  }

  // What the list of allocations is narrowed to, each with its name and its test.
  filters(state, view, tree) {
    const { model } = this, { allocs } = model;
    return [
      view.label !== ANY && ["label", labelText(model, view.label), (alloc) => allocs.label[alloc] === view.label],
      view.stream !== ANY && ["stream", model.streamName(view.stream), (alloc) => allocs.stream[alloc] === view.stream],
      view.within && ["within", `page ${model.pageName(view.within)}`, (alloc) => state.page[alloc] === view.within],
      view.frame && ["frame", model.stacks.frames[tree.frame[view.frame]].label, tree.below(view.frame)],
    ].filter(Boolean);
  }

  show(state, view, tree) {
    const { model } = this, { size, born } = model.allocs, filters = this.filters(state, view, tree);
    this.showTotals(state, view, "label", model.texts.length, labelText);
    this.showTotals(state, view, "stream", model.streams.length, streamText);

    const listed = filters.reduce((allocs, [, , test]) => allocs.filter(test), state.allocs);
    const summary = (allocs) =>
      `${formatCount(allocs.length)} after event ${formatCount(state.t)}, with ${formatSize(allocs.reduce((sum, alloc) => sum + size[alloc], 0))}`;
    byId("largest-summary").textContent = summary(listed);
    byId("filters").replaceChildren(...filters.map(([key, name]) =>
      button(`filter-${key}`, "filter", () => this.update({ [key]: key === "label" || key === "stream" ? ANY : 0 }), "Only ", name, " ×")));
    this.showAllocs("largest", view, listed, model.live.values[state.t], (alloc) => born[alloc]);

    // Spilled allocations are in no page, so the map cannot show them.
    byId("spilled-summary").textContent = summary(state.spilled);
    this.showAllocs("spilled", view, state.spilled, model.spilled.values[state.t], (alloc) => model.spillsOf(alloc, state.t).at(-1));
  }
}
