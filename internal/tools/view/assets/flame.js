
// The live bytes at one moment by call stack, with the outermost frames on top. The chosen frame fills the width.

const FLAME_ROW = 24, FLAME_ROWS = 100, NARROWEST_TEXT = 56;
const THINNEST_FRAME = 3; // pixels; thinner frames, and those past FLAME_ROWS, appear once a frame above them is chosen

class Flame {
  constructor(host, model, onPick) {
    Object.assign(this, { host, model, onPick });
    onHover(host, (event) => this.describe(event));
    onKeys(host, {
      ArrowLeft: () => this.step((cell, from) => cell.depth === from.depth && cell.left < from.left, "findLast"),
      ArrowRight: () => this.step((cell, from) => cell.depth === from.depth && cell.left > from.left),
      ArrowUp: () => this.step((cell, from) => cell.node === this.tree.parent[from.node]),
      ArrowDown: () => this.step((cell, from) => cell.node && this.tree.parent[cell.node] === from.node),
    });
  }

  show(tree, state, chosen) {
    Object.assign(this, { tree, width: this.host.clientWidth }, tree.weigh(state.allocs, this.model.allocs.size));
    this.cells = this.layOut(chosen);
    const frames = element("div", "frames");
    for (const cell of this.cells) frames.append((cell.button = this.draw(cell, chosen)));
    frames.style.height = `${(this.cells.at(-1).depth + 1) * FLAME_ROW}px`;
    this.host.replaceChildren(frames);
  }

  // Returns the cells row by row, each with its left edge and width as fractions.
  layOut(chosen) {
    const { bytes, tree: { parent } } = this, children = new Map(), path = [chosen];
    const least = (bytes[chosen] * THINNEST_FRAME) / this.width;
    for (let node = chosen + 1; node < parent.length; node++) {
      if (bytes[node] <= least) continue;
      if (!children.has(parent[node])) children.set(parent[node], []);
      children.get(parent[node]).push(node);
    }
    while (path.at(-1)) path.push(parent[path.at(-1)]);
    const cells = path.reverse().map((node, depth) => ({ node, depth, left: 0, width: 1 }));
    for (let i = cells.length - 1; i < cells.length && cells[i].depth < path.length + FLAME_ROWS; i++) {
      let { left } = cells[i];
      for (const node of (children.get(cells[i].node) ?? []).sort((a, b) => bytes[b] - bytes[a])) {
        cells.push({ node, depth: cells[i].depth + 1, left, width: bytes[node] / bytes[chosen] });
        left += cells.at(-1).width;
      }
    }
    return cells;
  }

  name(node) { return node ? this.model.stacks.frames[this.tree.frame[node]].label : "all live memory"; }

  draw({ node, depth, left, width }, chosen) {
    const style = node ? this.model.stacks.style(this.tree.frame[node]) : "root";
    const cell = button(`frame${node}`, `frame ${style}`, () => this.onPick(node),
      element("span", "", node ? this.model.stacks.placeFirst(this.tree.frame[node]) : this.name(node), " ", element("small", "", formatSize(this.bytes[node]))));
    Object.assign(cell.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * FLAME_ROW}px` });
    Object.assign(cell.dataset, { node, bytes: this.bytes[node] });
    cell.classList.toggle("thin", width * this.width < NARROWEST_TEXT);
    cell.ariaPressed = node === chosen;
    cell.tabIndex = node === chosen ? 0 : -1; // Tab passes the whole graph at once, and arrows move within it
    return cell;
  }

  step(wanted, search = "find") {
    const from = this.cells.find((cell) => cell.button === document.activeElement);
    if (from) this.cells[search]((cell) => wanted(cell, from))?.button.focus();
  }

  describe(event) {
    const cell = event.target.closest(".frame");
    if (!cell) return hideTip();
    const node = +cell.dataset.node, frame = this.tree.frame[node];
    showTip(event, this.name(node), [
      ...(frame === NO_STACK ? [] : [["file", this.model.stacks.place(frame)]]),
      ["live", `${formatSize(this.bytes[node])} (${formatShare(this.bytes[node], this.bytes[0])})`],
      ["allocations", formatCount(this.counts[node])],
    ]);
  }
}
