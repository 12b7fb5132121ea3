
// Live and reserved bytes over time, with the spilled ones on top. uPlot never gets more points than the chart has pixels.

const CHART_HEIGHT = 370, LANE_HEIGHT = 15, LANES_TOP = 30, NARROWEST_RANGE = 8;
const AXIS_WIDTH = 80, RIGHT_MARGIN = 24;
const POINT_WIDTH = 1.5; // pixels; under 1, rounding could squeeze a spike to nothing
const FAR_LIMIT = 4; // a budget or a refused request this many times above all else would flatten the chart

class Chart {
  constructor(host, model, onMove) {
    Object.assign(this, { host, model, onMove });
    this.end = Math.max(model.end, 1);
    this.lines = [{ name: "reserved", series: model.reserved, colour: "text" }];
    if (model.peer) this.lines.push({ name: "PyTorch reserved", series: model.peer, colour: "peer", dash: [6, 4] });
    this.lanes = [
      { name: "steps", at: model.steps, colour: "muted" },
      { name: "new pages", at: model.creations, colour: "group2" },
      { name: "moves", at: model.moves, colour: "group1" },
    ];
    // The areas, from the bottom up.
    this.areas = model.groups.map((_, group) => `group${group}`);
    if (model.hasSpills) {
      this.areas.push("spilled");
      this.lanes.push({ name: "spills", at: model.spills, colour: "muted" });
    }
    [this.from, this.to, this.chosen] = [0, this.end, 0];
    this.marker = element("div", "chosen");
    this.plot = new uPlot(this.options(), this.sample(), host);
    this.plot.over.append(this.marker);
    onHover(this.plot.over, (event) => this.describe(event, this.momentAt(event.clientX)));
  }

  options() {
    const paths = uPlot.paths.stepped({ align: 1 }), points = { show: false };
    const axis = { stroke: () => palette.muted, font: `12px ${getComputedStyle(this.host).fontFamily}`, ticks: { show: false } };
    // Each area holds the sum of those up to its own, so the tallest is painted first.
    const areas = this.areas.map((colour) => ({ paths, points, width: 0, fill: () => palette[colour] })).reverse();
    const lines = this.lines.map(({ colour, dash }) => ({ paths, points, dash, width: 1.5, stroke: () => palette[colour] }));
    return {
      width: this.host.clientWidth, height: CHART_HEIGHT, padding: [18, RIGHT_MARGIN, 0, 0],
      legend: { show: false },
      cursor: { y: false, points, drag: { x: true, y: false, setScale: false, dist: 4 }, bind: { dblclick: () => null } },
      scales: {
        x: { time: false, range: () => [this.from, this.to + 1] },
        y: { range: (_plot, _min, max) => [0, Math.max(this.ceiling(max) * 1.05, 8)] },
      },
      axes: [
        {
          ...axis, size: LANES_TOP + LANE_HEIGHT * this.lanes.length, space: 80, grid: { show: false },
          incrs: Array.from({ length: 24 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3)),
          values: (_plot, ticks) => ticks.map(formatCount),
        },
        {
          ...axis, size: AXIS_WIDTH, space: 36, grid: { stroke: () => palette.rule, width: 1 },
          incrs: Array.from({ length: 53 }, (_, i) => 2 ** i),
          values: (_plot, ticks) => ticks.map((n) => formatSize(n).replace(/(\.\d)0 /, "$1 ")),
        },
      ],
      series: [{}, ...areas, ...lines],
      hooks: { draw: [(plot) => this.drawLanes(plot), (plot) => this.drawLimits(plot)], setSelect: [(plot) => this.zoomToSelection(plot)] },
    };
  }

  get failureInView() { return Boolean(this.model.failure) && this.to === this.end; }

  // The highest number of bytes that the axis must reach.
  ceiling(highest) {
    const { budget, failure, live, end } = this.model;
    if (!this.failureInView) return budget <= FAR_LIMIT * highest ? Math.max(highest, budget) : highest;
    const base = Math.max(highest, budget), wanted = live.values[end] + failure.bytes;
    return Math.max(base, base ? Math.min(wanted, FAR_LIMIT * base) : wanted);
  }

  // Each point is the highest of the moments that it covers, so that no peak is lost.
  sample() {
    const { model, lines, from } = this, groups = model.groups.length, areas = this.areas.length;
    const moments = Math.min(this.to, model.end) - from + 1;
    const points = Math.min(moments, Math.max(Math.floor((this.host.clientWidth - AXIS_WIDTH - RIGHT_MARGIN) / POINT_WIDTH), 2));
    const data = Array.from({ length: 1 + areas + lines.length }, () => new Float64Array(points + 1));
    this.peaks = new Int32Array(points);
    for (let i = 0; i < points; i++) {
      const first = from + Math.floor((i * moments) / points), last = from + Math.floor(((i + 1) * moments) / points);
      const bytes = model.groupsAt((this.peaks[i] = model.live.peakIn(first, last)));
      data[0][i] = from + (i * moments) / points;
      for (let group = 0, sum = 0; group < groups; group++) data[areas - group][i] = sum += bytes[group];
      if (model.hasSpills) data[1][i] = model.live.values[this.peaks[i]];
      lines.forEach(({ series }, line) => (data[1 + areas + line][i] = series.values[series.peakIn(first, last)]));
    }
    // One more point carries the last step to the edge.
    data.forEach((column, i) => (column[points] = i ? column[points - 1] : from + moments));
    return data;
  }

  show(from, to) {
    const span = Math.min(Math.max(Math.round(to - from), NARROWEST_RANGE), this.end);
    this.from = Math.min(Math.max(Math.round(from), 0), this.end - span);
    this.to = this.from + span;
    const data = this.sample(), highest = (column) => column.reduce((a, b) => Math.max(a, b), 0);
    this.plot.setData(data);
    Object.assign(this.host.dataset, {
      from: this.from, to: this.to, peakLive: this.model.groups.length ? highest(data[1]) : 0,
      peakReserved: highest(data[1 + this.areas.length]),
    });
    // A disabled button would lose the keyboard's focus.
    byId("reset").ariaDisabled = byId("zoom-out").ariaDisabled = span === this.end;
    byId("zoom-in").ariaDisabled = span <= NARROWEST_RANGE;
    byId("pan-left").ariaDisabled = this.from === 0;
    byId("pan-right").ariaDisabled = this.to === this.end;
    this.mark(this.chosen);
    this.onMove();
  }

  // Multiplies the range, about the chosen moment if that is in view.
  zoom(factor, centre = this.marker.hidden ? (this.from + this.to) / 2 : this.chosen) {
    this.show(centre - (centre - this.from) * factor, centre + (this.to - centre) * factor);
  }

  // Moves by a fraction of the range.
  pan(fraction) {
    const shift = Math.sign(fraction) * Math.ceil((this.to - this.from) * Math.abs(fraction));
    this.show(this.from + shift, this.to + shift);
  }

  reveal(t) {
    const half = (this.to - this.from) / 2;
    if (t < this.from || t > this.to) this.show(t - half, t + half);
  }

  redraw() {
    this.plot.setSize({ width: this.host.clientWidth, height: CHART_HEIGHT });
    this.show(this.from, this.to);
  }

  mark(t) {
    this.chosen = t;
    this.marker.hidden = t < this.from || t > this.to;
    this.marker.style.left = `${(100 * (t - this.from)) / (this.to + 1 - this.from)}%`;
  }

  zoomToSelection(plot) {
    const { left, width } = plot.select;
    if (width === 0) return;
    plot.setSelect({ left: 0, width: 0 }, false);
    this.show(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  positionAt(clientX) { return this.plot.posToVal(clientX - this.plot.over.getBoundingClientRect().left, "x"); }

  // The moment that is drawn at a place on the screen.
  momentAt(clientX) { return this.peaks[clamp(countUpTo(this.plot.data[0], this.positionAt(clientX)), 1, this.peaks.length) - 1]; }

  describe(event, t) {
    const { model } = this, bytes = model.groupsAt(t), step = countUpTo(model.steps, t);
    const rows = this.lines.map(({ name, series }) => [name, formatSize(series.values[t])]);
    rows.push(["live", formatSize(model.live.values[t])]);
    if (model.hasSpills) rows.push([swatched("spilled", "spilled"), formatSize(model.spilled.values[t])]);
    if (model.groups.length > 1) {
      model.groups.forEach((name, group) => rows.push([swatched(`group${group}`, name), formatSize(bytes[group])]));
    }
    showTip(event, `Event ${formatCount(t)}${step ? `, in step ${formatCount(step)}` : ""}`, rows);
  }

  // Draws the budget, and in the right margin the refused bytes on top of the live ones.
  drawLimits(plot) {
    const { ctx, bbox, axes } = plot, { budget, failure, live, end } = this.model, ratio = uPlot.pxRatio;
    const right = bbox.left + bbox.width, y = (bytes) => Math.max(plot.valToPos(bytes, "y", true), bbox.top);
    const write = (text, x, top, textAlign) => {
      Object.assign(ctx, { textAlign, strokeStyle: palette.card, lineWidth: 3 * ratio, lineJoin: "round" });
      ctx.strokeText(text, x, top);
      ctx.fillText(text, x, top);
    };
    ctx.save();
    ctx.setLineDash([]);
    Object.assign(ctx, { font: axes[0].font[0], textBaseline: "bottom", fillStyle: palette.danger });
    if (budget && budget <= plot.scales.y.max) {
      ctx.fillRect(bbox.left, Math.round(y(budget) - ratio), bbox.width + RIGHT_MARGIN * ratio, 2 * ratio);
      write("budget", bbox.left + 4 * ratio, y(budget) - 3 * ratio, "left");
    }
    if (this.failureInView) {
      const bottom = y(live.values[end]), top = Math.min(y(live.values[end] + failure.bytes), bottom - 4 * ratio);
      ctx.fillRect(right + 4 * ratio, top, 12 * ratio, bottom - top);
      write(failure.title, right - 10 * ratio, bbox.top, "right");
    }
    ctx.restore();
  }

  drawLanes({ ctx, bbox, axes }) {
    const ratio = uPlot.pxRatio, tick = Math.ceil(ratio), perPixel = (this.to + 1 - this.from) / bbox.width;
    const top = bbox.top + bbox.height;
    // The font and fill that uPlot believes to be set must outlive this call.
    ctx.save();
    Object.assign(ctx, { font: axes[0].font[0], textAlign: "right", textBaseline: "middle", fillStyle: palette.muted });
    ctx.fillText("event", bbox.left - 14 * ratio, top + 11 * ratio);
    this.lanes.forEach(({ name, at, colour }, lane) => {
      const y = top + (LANES_TOP + lane * LANE_HEIGHT) * ratio, height = (LANE_HEIGHT - 5) * ratio;
      ctx.fillStyle = palette.muted;
      ctx.fillText(name, bbox.left - 6 * ratio, y + height / 2);
      ctx.fillStyle = palette.ground;
      ctx.fillRect(bbox.left, y, bbox.width + tick, height);
      ctx.fillStyle = palette[colour];
      for (let i = countUpTo(at, this.from - 1); i < at.length && at[i] <= this.to; ) {
        const x = Math.floor((at[i] - this.from) / perPixel);
        ctx.fillRect(bbox.left + x, y, tick, height);
        i = Math.max(i + 1, countUpTo(at, this.from + (x + 1) * perPixel));
      }
    });
    ctx.restore();
  }
}
