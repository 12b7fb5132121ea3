
// The events as typed arrays. Moment t is the state after t events. Pages and allocations are
// numbered from 1, so that 0 can mean none.

const CREATE = 0, DESTROY = 1, ALLOC = 2, MOVE = 3, FREE = 4, STEP = 5, SPILL = 7, RESTORE = 8, ALLOC_SPILLED = 9;
const HOST = -1; // stands for the page of an allocation that is spilled
const NEVER = 2 ** 31 - 1;
const BLOCK = 64; // moments under one summary, which bounds the work of any query
const GROUPS = 10; // colours; with more streams than that, the smaller ones share the last

// Bytes at every moment, indexed for the highest value in any range.
class Series {
  constructor(values) {
    this.values = values;
    this.blockPeaks = new Int32Array(Math.ceil(values.length / BLOCK));
    for (let t = 0; t < values.length; t++) {
      const block = Math.floor(t / BLOCK);
      if (t % BLOCK === 0 || values[t] > values[this.blockPeaks[block]]) this.blockPeaks[block] = t;
    }
    this.peak = this.peakIn(0, values.length);
  }

  // The first moment in [from, to) with the highest value.
  peakIn(from, to) {
    const { values, blockPeaks } = this;
    let best = from;
    for (let t = from; t < to; ) {
      const whole = t % BLOCK === 0 && t + BLOCK <= to;
      const candidate = whole ? blockPeaks[t / BLOCK] : t;
      if (values[candidate] > values[best]) best = candidate;
      t += whole ? BLOCK : 1;
    }
    return best;
  }
}

class Model {
  static async load(data) {
    const text = atob(data.log), zipped = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) zipped[i] = text.charCodeAt(i);
    const stream = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Model(data, new Uint8Array(await new Response(stream).arrayBuffer()));
  }

  constructor(data, log) {
    const ints = (n) => new Int32Array(n + 1), floats = (n) => new Float64Array(n + 1);
    // A request that was refused comes last, as an allocation that is never made.
    this.refused = data.failure?.request ? data.allocs + 1 : 0;
    const { events, pages } = data, allocs = this.refused || data.allocs;
    this.budget = data.budget;
    this.failure = data.failure;
    this.stacks = new Stacks(data.stacks);
    this.end = events;
    this.streams = data.streams ?? [];
    this.texts = data.texts ?? [];
    this.allocs = {
      size: floats(allocs), page: ints(allocs), offset: floats(allocs), stream: ints(allocs),
      label: ints(allocs), name: floats(allocs), stack: ints(allocs), born: ints(allocs), died: ints(allocs).fill(NEVER),
    };
    this.pages = { size: floats(pages), name: floats(pages), born: ints(pages), died: ints(pages).fill(NEVER) };
    this.places = { at: [], alloc: [], page: [], offset: [] }; // every move, spill and restore
    this.steps = [];
    this.moves = [];
    this.spills = [];
    this.change = ints(events); // the allocation that an event brings to the device, or minus the one that it takes off
    this.decode(log, data.peer ?? []);
    if (this.refused) this.addRefused(data.failure);
    this.labelBySites();
    this.creations = this.pages.born.subarray(1);
    this.groupStreams();
  }

  decode(log, samples) {
    const { allocs, pages, places, end } = this;
    const live = new Float64Array(end + 1), reserved = new Float64Array(end + 1);
    const spilled = new Float64Array(end + 1), onHost = new Uint8Array(allocs.size.length);
    const peer = samples.length ? new Float64Array(end + 1) : null;
    let at = 0, made = 0, created = 0, calls = 0, sample = 0, liveNow = 0, reservedNow = 0, spilledNow = 0, peerNow = 0;
    const next = () => {
      for (let value = 0, scale = 1; ; scale *= 128) {
        const byte = log[at++];
        value += (byte & 127) * scale;
        if (!(byte & 128)) return value;
      }
    };
    const place = (t, alloc, page, offset) => {
      places.at.push(t);
      places.alloc.push(alloc);
      places.page.push(page);
      places.offset.push(offset);
      const change = (page === HOST) - onHost[alloc];
      onHost[alloc] += change;
      spilledNow += change * allocs.size[alloc];
      this.change[t] -= change * alloc;
    };
    for (let t = 1; t <= end; t++) {
      const op = next();
      if (op === CREATE) {
        reservedNow += pages.size[++created] = next();
        pages.name[created] = next();
        pages.born[created] = t;
      } else if (op === DESTROY) {
        const page = next();
        reservedNow -= pages.size[page];
        pages.died[page] = t;
      } else if (op === ALLOC || op === ALLOC_SPILLED) {
        liveNow += allocs.size[++made] = next();
        allocs.page[made] = next();
        allocs.offset[made] = next();
        allocs.stream[made] = next();
        allocs.label[made] = next();
        allocs.name[made] = next();
        allocs.stack[made] = next();
        allocs.born[made] = t;
        this.change[t] = made;
        if (op === ALLOC_SPILLED) place(t, made, HOST, 0);
      } else if (op === MOVE || op === RESTORE) {
        this.moves.push(t);
        place(t, made - next(), next(), next());
      } else if (op === SPILL) {
        this.spills.push(t);
        place(t, made - next(), HOST, 0);
      } else if (op === FREE) {
        const alloc = made - next();
        liveNow -= allocs.size[alloc];
        allocs.died[alloc] = t;
        if (onHost[alloc]) spilledNow -= allocs.size[alloc];
        else this.change[t] = -alloc;
      } else if (op === STEP) {
        this.steps.push(t);
      }
      live[t] = liveNow;
      reserved[t] = reservedNow;
      spilled[t] = spilledNow;
      if (op !== CREATE && op !== DESTROY && op !== MOVE && op !== SPILL && op !== RESTORE) calls++;
      if (!peer) continue;
      // Of several samples between two events the highest is shown, so that no peak is lost.
      let highest = -1;
      while (sample < samples.length && samples[sample][0] <= calls) {
        highest = Math.max(highest, (peerNow = samples[sample++][1]));
      }
      peer[t] = highest < 0 ? peerNow : highest;
    }
    if (peer && samples[0][0] === 0) peer[0] = samples[0][1];
    this.live = new Series(live);
    this.reserved = new Series(reserved);
    this.spilled = new Series(spilled);
    this.hasSpills = spilled[this.spilled.peak] > 0;
    this.peer = peer && new Series(peer);
  }

  addRefused({ bytes, request }) {
    const { allocs: { size, stream, label, name, stack, born }, refused: i } = this;
    [size[i], born[i], stream[i], label[i], name[i], stack[i]] = [bytes, NEVER, ...request];
  }

  // An allocation with a stack and no label is labelled by the user's line in that stack.
  labelBySites() {
    const { allocs: { label, stack }, stacks, texts } = this, first = texts.length;
    for (const frame of stacks.frames) texts.push(frame.label);
    for (let alloc = 1; alloc < label.length; alloc++) {
      const site = stacks.site(stack[alloc]);
      if (site && !texts[label[alloc]]) label[alloc] = first + site;
    }
  }

  // Gives the streams with the highest peaks a group each, and notes every group's bytes once a block.
  groupStreams() {
    const { allocs, change, streams } = this;
    const now = new Float64Array(streams.length), peak = new Float64Array(streams.length);
    for (let t = 1; t <= this.end; t++) {
      const alloc = Math.abs(change[t]), stream = allocs.stream[alloc];
      now[stream] += Math.sign(change[t]) * allocs.size[alloc];
      if (now[stream] > peak[stream]) peak[stream] = now[stream];
    }
    const crowded = streams.length > GROUPS;
    let named = streams.map((_, stream) => stream);
    if (crowded) named = named.sort((a, b) => peak[b] - peak[a]).slice(0, GROUPS - 1);
    this.groupOf = new Uint8Array(streams.length).fill(GROUPS - 1);
    named.forEach((stream, group) => (this.groupOf[stream] = group));
    this.groups = named.map((stream) => this.streamName(stream));
    if (crowded) this.groups.push(`${formatCount(streams.length - named.length)} other streams`);

    const bytes = new Float64Array(GROUPS);
    this.checkpoints = new Float64Array((Math.floor(this.end / BLOCK) + 1) * GROUPS);
    for (let t = BLOCK; t <= this.end; t += BLOCK) {
      this.advance(bytes, t - BLOCK, t);
      this.checkpoints.set(bytes, (t / BLOCK) * GROUPS);
    }
  }

  advance(bytes, from, to) {
    const { change, groupOf, allocs: { stream, size } } = this;
    for (let t = from + 1; t <= to; t++) {
      const alloc = change[t];
      if (alloc > 0) bytes[groupOf[stream[alloc]]] += size[alloc];
      else if (alloc < 0) bytes[groupOf[stream[-alloc]]] -= size[-alloc];
    }
  }

  // The bytes that each group has on the device at a moment.
  groupsAt(t) {
    const block = Math.floor(t / BLOCK);
    const bytes = this.checkpoints.slice(block * GROUPS, (block + 1) * GROUPS);
    this.advance(bytes, block * BLOCK, t);
    return bytes;
  }

  // The pages and allocations that exist at a moment, and where each allocation then lies.
  stateAt(t) {
    const existing = ({ born, died }) => {
      const found = new Int32Array(countUpTo(born, t) - 1);
      let count = 0;
      for (let i = 1; i <= found.length; i++) if (died[i] > t) found[count++] = i;
      return found.subarray(0, count);
    };
    const { places } = this, moved = countUpTo(places.at, t);
    let { page, offset } = this.allocs;
    if (moved) [page, offset] = [page.slice(), offset.slice()];
    for (let i = 0; i < moved; i++) {
      page[places.alloc[i]] = places.page[i];
      offset[places.alloc[i]] = places.offset[i];
    }
    const allocs = existing(this.allocs), used = new Float64Array(this.pages.size.length);
    const slices = new Int32Array(used.length);
    const spilled = allocs.filter((alloc) => page[alloc] === HOST);
    for (const alloc of allocs) {
      if (page[alloc] === HOST) continue;
      used[page[alloc]] += this.allocs.size[alloc];
      slices[page[alloc]]++;
    }
    return { t, pages: existing(this.pages), allocs, spilled, page, offset, used, slices };
  }

  // The moments, up to t, at which an allocation went to host memory.
  spillsOf(alloc, t) {
    const { places } = this, found = [], count = this.hasSpills ? countUpTo(places.at, t) : 0;
    for (let i = 0; i < count; i++) if (places.alloc[i] === alloc && places.page[i] === HOST) found.push(places.at[i]);
    return found;
  }

  name(code) { return code % 2 ? String((code - 1) / 2) : this.texts[code / 2]; }
  allocName(alloc) { return this.name(this.allocs.name[alloc]) || `#${alloc}`; }
  pageName(page) { return this.name(this.pages.name[page]); }

  streamName(stream) {
    const name = this.streams[stream];
    return /^\d*$/.test(name) ? `stream ${name || "(unnamed)"}` : name;
  }
}
