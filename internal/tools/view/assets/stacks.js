
// Call stacks. Stacks and frames are numbered from 1, so that 0 can mean none.

// By the numbers of stack.Origin, in Go.
const ORIGIN_STYLES = ["own", "installed", "internal", "internal"];
const NO_STACK = 0; // the frame under which a call tree puts the allocations that have no stack

class Stacks {
  constructor({ frames = [], calls = [], advice }) {
    this.frames = [{ label: "(no stack)" }, ...frames];
    this.calls = calls;
    this.count = calls.length / 3;
    this.advice = this.count ? advice.one : advice.all;
  }

  // The frame that labels a stack.
  site(stack) { return stack && this.calls[3 * stack - 1]; }

  // A stack's frames, innermost first.
  framesOf(stack) {
    const found = [];
    for (; stack; stack = this.calls[3 * stack - 3]) found.push(this.calls[3 * stack - 2]);
    return found;
  }

  style(frame) { return frame === NO_STACK ? "missing" : ORIGIN_STYLES[this.frames[frame].origin]; }

  // The label with its file and line first, since a narrow frame shows only the beginning.
  placeFirst(frame) {
    const { label, place } = this.frames[frame];
    return place ? `${place} ${label.slice(0, -` (${place})`.length)}` : label;
  }

  place(frame) {
    const { file, line } = this.frames[frame];
    return line ? `${file}:${line}` : file;
  }
}

// The stacks of all allocations, merged from the outermost frame inward. Node 0 is the root, and a parent has a lower
// number than its children. Without internals, a stack keeps only the frames of the user and of installed packages,
// unless it has no others.
class CallTree {
  constructor(stacks, stackOf, internals) {
    Object.assign(this, { stackOf, internals, parent: [0], frame: [NO_STACK] });
    this.leaf = new Int32Array(stacks.count + 1); // by stack
    const nodes = new Map();
    for (const stack of stackOf) {
      if (this.leaf[stack]) continue;
      const all = stack ? stacks.framesOf(stack).reverse() : [NO_STACK];
      const kept = internals ? all : all.filter((frame) => stacks.style(frame) !== "internal");
      let node = 0;
      for (const frame of kept.length ? kept : all) {
        const key = node * stacks.frames.length + frame;
        if (!nodes.has(key)) {
          nodes.set(key, this.parent.push(node) - 1);
          this.frame.push(frame);
        }
        node = nodes.get(key);
      }
      this.leaf[stack] = node;
    }
  }

  // The bytes and the number of the allocations at or below each node.
  weigh(allocs, sizeOf) {
    const { parent, leaf, stackOf } = this, bytes = new Float64Array(parent.length), counts = new Int32Array(parent.length);
    for (const alloc of allocs) {
      bytes[leaf[stackOf[alloc]]] += sizeOf[alloc];
      counts[leaf[stackOf[alloc]]]++;
    }
    for (let node = parent.length - 1; node > 0; node--) {
      bytes[parent[node]] += bytes[node];
      counts[parent[node]] += counts[node];
    }
    return { bytes, counts };
  }

  // Returns a test of whether an allocation was made at or below a node.
  below(top) {
    const inside = new Uint8Array(this.parent.length);
    inside[top] = 1;
    for (let node = top + 1; node < inside.length; node++) inside[node] = inside[this.parent[node]];
    return (alloc) => inside[this.leaf[this.stackOf[alloc]]] === 1;
  }
}
