
// Pages laid end to end on a tape that wraps into rows. Each pixel of the tape remembers its page
// and its largest slice, so that drawing and hovering cost the same for any number of slices.

const ROW_HEIGHT = 20, ROW_GAP = 5, PAGE_GAP = 4, NARROWEST_PAGE = 8;

class PageMap {
  constructor(canvas, model, onPick) {
    Object.assign(this, { canvas, model });
    onHover(canvas, (event) => this.describe(event));
    canvas.addEventListener("click", (event) => onPick(this.under(event)));
  }

  show(state, pages, rows) {
    Object.assign(this, { state, rows });
    this.width = Math.max(this.canvas.clientWidth, 1);
    const length = this.width * this.rows;
    this.pageAt = new Int32Array(length);
    this.sliceAt = new Int32Array(length);
    this.filled = new Float32Array(length);
    this.placeSlices(this.placePages(pages, length));
  }

  // How many rows a page takes, as a fraction.
  rowsOf(page) { return this.pageAt.reduce((pixels, owner) => pixels + (owner === page), 0) / this.width; }

  // Every page gets a minimum width, which shrinks when there are many, and shares the rest by size.
  placePages(pages, length) {
    const { size } = this.model.pages, start = new Float64Array(size.length), scale = new Float64Array(size.length);
    const room = Math.min(1, length / 3 / (pages.length * (PAGE_GAP + NARROWEST_PAGE)));
    const gap = Math.floor(PAGE_GAP * room), least = NARROWEST_PAGE * room;
    const total = pages.reduce((sum, page) => sum + size[page], 0) || 1;
    const perByte = (length - pages.length * (gap + least) + gap) / total;
    let x = 0;
    for (const page of pages) {
      const width = least + size[page] * perByte;
      const first = room < 1 ? x : Math.round(x), last = room < 1 ? x + width : Math.round(x + width);
      start[page] = first;
      scale[page] = (last - first) / size[page];
      this.pageAt.fill(page, Math.floor(first), Math.ceil(last));
      x += width + gap;
    }
    return { start, scale };
  }

  placeSlices({ start, scale }) {
    const { state, sliceAt, filled } = this, { size } = this.model.allocs;
    const share = new Float32Array(sliceAt.length);
    for (const alloc of state.allocs) {
      const page = state.page[alloc];
      if (page === HOST || !scale[page]) continue;
      const left = start[page] + state.offset[alloc] * scale[page], right = left + size[alloc] * scale[page];
      for (let x = Math.floor(left); x < right; x++) {
        const part = Math.min(right, x + 1) - Math.max(left, x);
        if (right - x < 1e-9 && x > left) break; // rounding, not bytes
        filled[x] += part;
        if (part > share[x]) {
          share[x] = part;
          sliceAt[x] = alloc;
        }
      }
    }
  }

  draw(chosenPage, chosenAlloc) {
    const { canvas, model, width, pageAt, sliceAt, filled } = this, ratio = devicePixelRatio;
    const height = this.rows * (ROW_HEIGHT + ROW_GAP);
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    canvas.style.height = `${height}px`;
    const ctx = canvas.getContext("2d");
    ctx.scale(ratio, ratio);
    const paint = (from, to, colour, alpha, top = 0, tall = ROW_HEIGHT) => {
      ctx.fillStyle = colour;
      ctx.globalAlpha = alpha;
      ctx.fillRect(from % width, Math.floor(from / width) * (ROW_HEIGHT + ROW_GAP) + top, to - from, tall);
    };
    this.eachRun(pageAt, (page, from, to) => {
      paint(from, to, palette.free, 1);
      if (page === chosenPage) paint(from, to, palette.text, 1, ROW_HEIGHT + 1, 2);
    });
    this.eachRun(sliceAt, (alloc, from, to) => {
      const colour = palette[`group${model.groupOf[model.allocs.stream[alloc]]}`];
      // A slice thinner than a pixel is paler, but never invisible.
      paint(from, to, colour, to - from > 1 ? 1 : Math.min(1, 0.3 + filled[from]));
      if (to - from > 2 && sliceAt[to] !== alloc && sliceAt[to]) paint(to - 1, to, palette.card, 0.55);
      if (alloc === chosenAlloc) paint(from, to, palette.text, 0.6);
    });
  }

  // Visits each stretch of a row in which the owner is the same, and is not 0.
  eachRun(owners, visit) {
    for (let from = 0, to = 1; from < owners.length; to++) {
      if (to % this.width && owners[to] === owners[from]) continue;
      if (owners[from]) visit(owners[from], from, to);
      from = to;
    }
  }

  // The page and the allocation that a pointer is on, each of which may be 0.
  under(event) {
    const row = Math.floor(event.offsetY / (ROW_HEIGHT + ROW_GAP));
    const pixel = row * this.width + clamp(Math.floor(event.offsetX), 0, this.width - 1), alloc = this.sliceAt[pixel] ?? 0;
    return { alloc, page: alloc ? this.state.page[alloc] : (this.pageAt[pixel] ?? 0) };
  }

  describe(event) {
    const { model, state } = this, { page, alloc } = this.under(event);
    if (alloc) showTip(event, allocTitle(model, alloc), allocFacts(model, state, alloc));
    else if (page) showTip(event, "Free", [pageFact(model, state, page)]);
    else hideTip();
  }
}
