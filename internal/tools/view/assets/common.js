// What every part of the page uses. A user's text enters the document only as text nodes.

const palette = {};
const numberFormat = new Intl.NumberFormat("en-US");

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const formatCount = (n) => numberFormat.format(n);
const formatShare = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const counted = (n, noun) => `${formatCount(n)} ${noun}${n === 1 ? "" : "s"}`;

// A test holds this to the results of units.Format, in Go.
function formatSize(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  for (let value = bytes / 1024, prefix = 0; ; value /= 1024, prefix++) {
    const unit = `${"KMGTPE"[prefix]}iB`, fine = Math.round(value * 100) / 100, coarse = Math.round(value * 10) / 10;
    if (value < 1024 && Number.isInteger(value)) return `${value} ${unit}`;
    if (fine < 100) return `${fine.toFixed(2)} ${unit}`;
    if (coarse < 1024) return `${coarse.toFixed(1)} ${unit}`;
  }
}

// How many of the sorted values are at most limit.
function countUpTo(sorted, limit) {
  let low = 0, high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The heaviest items, heaviest first. Once there are enough candidates, most items cost one comparison.
function heaviest(items, weights, count) {
  let best = [], least = -1;
  const trim = () => (best = best.sort((a, b) => weights[b] - weights[a]).slice(0, count));
  for (const item of items) {
    if (weights[item] > least && best.push(item) > 2 * count) least = weights[trim().at(-1)];
  }
  return trim();
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// A button that is rebuilt gets the keyboard's focus back by its key.
function button(key, className, onClick, ...children) {
  const node = Object.assign(element("button", className, ...children), { type: "button", onclick: onClick });
  node.dataset.key = key;
  return node;
}

function swatched(colour, text, shape = "") {
  const swatch = element("i", `swatch ${shape}`);
  swatch.style.color = `var(--${colour})`;
  return element("span", "", swatch, text);
}

// Sets the parts of tarn's own text that lie between backquotes as code.
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", "", part) : part));

// Calls the action that is named after a pressed key. The browser keeps its own shortcuts.
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

// A canvas cannot use CSS variables, so they are resolved through an element.
function readPalette() {
  const probe = document.body.appendChild(element("i"));
  const groups = Array.from({ length: GROUPS }, (_, group) => `group${group}`);
  for (const name of ["ground", "card", "rule", "text", "muted", "free", "peer", "danger", "spilled", ...groups]) {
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

// A finger gets no tooltip, which would cover what it chose and could not be dismissed.
function onHover(target, describe) {
  target.addEventListener("pointermove", (event) => event.pointerType !== "touch" && describe(event));
  target.addEventListener("pointerleave", hideTip);
}
