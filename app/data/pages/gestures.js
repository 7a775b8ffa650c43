// Turns mouse, touch, wheel and keys into moves of a CloudView. While `hands.drawing` is set, one pointer draws instead.
const TAP_PIXELS = 6, KEY_PIXELS = 30, KEY_ZOOM = 1.25;
// Zoom for each pixel of scrolling. Browsers report a trackpad's pinch as a much shorter scroll with Ctrl held.
const SCROLL_ZOOM = 0.0015, PINCH_ZOOM = 0.01, LINE_PIXELS = 30, LONGEST_SCROLL = 100;

function followGestures(stage, view, hands) {
  const pointers = new Map();
  let path = null;  // Where a single pointer has been. A second one ends it.

  function place(event) {
    const box = view.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  function grip() {
    const [a, b] = pointers.values();
    return {x: (a[0] + b[0]) / 2, y: (a[1] + b[1]) / 2, span: Math.max(1, Math.hypot(a[0] - b[0], a[1] - b[1]))};
  }

  const hasStayed = () => path.every(([x, y]) => Math.hypot(x - path[0][0], y - path[0][1]) < TAP_PIXELS);

  stage.onpointerdown = event => {
    if (event.target.closest("#zoom")) return;
    pointers.set(event.pointerId, place(event));
    path = pointers.size === 1 && event.button === 0 && !event.shiftKey ? [place(event)] : null;
    hands.pressed = event.target;
    stage.setPointerCapture(event.pointerId);
  };
  stage.onpointermove = event => {
    if (!pointers.has(event.pointerId)) return;
    const [x, y] = place(event), [lastX, lastY] = pointers.get(event.pointerId), before = pointers.size > 1 && grip();
    pointers.set(event.pointerId, [x, y]);
    if (before) {
      const now = grip();
      view.pan(now.x - before.x, now.y - before.y);
      view.magnify(now.span / before.span, now.x, now.y);
    } else if (!path) {
      view.pan(x - lastX, y - lastY);
    } else {
      path.push([x, y]);
      if (hands.drawing) hands.onTrace(path);
      else if (!hasStayed()) view.rotate(x - lastX, y - lastY);
    }
  };
  stage.onpointerup = stage.onpointercancel = event => {
    if (pointers.delete(event.pointerId) && path && event.type === "pointerup") {
      if (hasStayed()) hands.onTap(...path[0]);
      else if (hands.drawing) hands.onOutline(path);
    }
    path = null;
    hands.onTrace([]);
  };
  stage.oncontextmenu = event => event.preventDefault();

  stage.addEventListener("wheel", event => {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : LINE_PIXELS;
    const [across, down] = [event.deltaX, event.deltaY].map(v => Math.max(-LONGEST_SCROLL, Math.min(LONGEST_SCROLL, unit * v)));
    if (event.shiftKey || Math.abs(across) > Math.abs(down)) view.pan(-across, -down);
    else view.magnify(Math.exp(-down * (event.ctrlKey ? PINCH_ZOOM : SCROLL_ZOOM)), ...place(event));
  }, {passive: false});

  stage.onkeydown = event => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}[event.key];
    const factor = {"+": KEY_ZOOM, "=": KEY_ZOOM, "-": 1 / KEY_ZOOM}[event.key];
    if (arrow) view[event.shiftKey ? "pan" : "rotate"](KEY_PIXELS * arrow[0], KEY_PIXELS * arrow[1]);
    else if (factor) view.magnify(factor);
    else if (event.key === "0" || event.key === "Home") view.reset();
    else return;
    event.preventDefault();
  };
}

