
// The ways to zoom, pan and choose a moment in the chart: mouse, touch, keys and buttons.

const WHEEL_ZOOM = 0.85, STEP_ZOOM = 0.5, STEP_PAN = 0.25, KEY_STEPS = 100;

function listenToMouse(chart, choose) {
  const { over } = chart.plot;
  let pressedAt = NaN, before = 0;
  over.addEventListener("mousedown", (event) => {
    pressedAt = event.button === 0 && event.detail < 2 ? event.clientX : NaN;
    if (event.detail < 2) before = chart.chosen;
  });
  over.addEventListener("mouseup", (event) => Math.abs(event.clientX - pressedAt) < 4 && choose(chart.momentAt(event.clientX)));
  // The first half of a double click has chosen a moment, so that is taken back.
  over.addEventListener("dblclick", () => {
    chart.show(0, Infinity);
    choose(before);
  });
  over.addEventListener("wheel", (event) => {
    const zoom = event.ctrlKey || event.metaKey;
    if (!zoom && !event.shiftKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    hideTip();
    if (zoom) chart.zoom(event.deltaY < 0 ? WHEEL_ZOOM : 1 / WHEEL_ZOOM, chart.positionAt(event.clientX));
    else chart.pan((event.deltaX || event.deltaY) / 1000);
  }, { passive: false });
}

// One finger pans and two zoom, so that the events under them stay under them. A tap arrives as a click of the mouse.
function listenToTouch(chart) {
  const { over } = chart.plot, fingers = new Map();
  const across = (event) => (event.clientX - over.getBoundingClientRect().left) / over.clientWidth;
  over.addEventListener("pointerdown", (event) => {
    if (event.pointerType !== "touch") return;
    fingers.set(event.pointerId, { across: across(event) });
    for (const finger of fingers.values()) finger.position = chart.from + finger.across * (chart.to - chart.from);
  });
  over.addEventListener("pointermove", (event) => {
    if (!fingers.has(event.pointerId)) return;
    fingers.get(event.pointerId).across = across(event);
    const [a, b] = fingers.values();
    const span = b ? (b.position - a.position) / (b.across - a.across) : chart.to - chart.from;
    if (span > 0 && span < Infinity) chart.show(a.position - a.across * span, a.position + (1 - a.across) * span);
  });
  for (const type of ["pointerup", "pointercancel"]) over.addEventListener(type, (event) => fingers.delete(event.pointerId));
}

function listenToKeysAndButtons(chart, choose) {
  const zoomIn = () => chart.zoom(STEP_ZOOM), zoomOut = () => chart.zoom(1 / STEP_ZOOM), reset = () => chart.show(0, Infinity);
  const arrow = (direction) => (event) => {
    if (event.shiftKey) chart.pan(direction * STEP_PAN);
    else choose(clamp(chart.chosen, chart.from, chart.to) + direction * Math.ceil((chart.to - chart.from) / KEY_STEPS));
  };
  onKeys(chart.host, {
    ArrowLeft: arrow(-1), ArrowRight: arrow(1), Home: () => choose(0), End: () => choose(chart.end),
    "+": zoomIn, "=": zoomIn, ArrowUp: zoomIn, "-": zoomOut, ArrowDown: zoomOut, 0: reset,
  });
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("pan-left").onclick = () => chart.pan(-STEP_PAN);
  byId("pan-right").onclick = () => chart.pan(STEP_PAN);
  byId("reset").onclick = reset;
}
