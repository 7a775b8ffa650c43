// The cloud with its colourings, its leaves' numbers and the picked leaf, which the table and the photographs follow.
const UNSEEN = [205, 205, 215], MARKED = [255, 30, 30], FADE = 0.78, MOST_NUMBERS = 60, NUMBER_PIXELS = 25, TAP_REACH = 14;

class Viewer {
  constructor(scene, labels) {
    Object.assign(this, {scene, picked: null, marked: null, trace: [], numbers: [], onPick: () => {}});
    this.view = new CloudView($("cloud"), scene, () => this.annotate());
    this.hands = {
      drawing: false,
      onTap: (x, y) => this.tap(x, y),
      onTrace: path => {
        this.trace = path;
        this.annotate();
      },
    };
    followGestures($("stage"), this.view, this.hands);
    $("zoom-in").onclick = () => this.view.magnify(KEY_ZOOM);
    $("zoom-out").onclick = () => this.view.magnify(1 / KEY_ZOOM);
    $("reset").onclick = () => this.view.reset();
    $("show-organs").onchange = () => this.annotate();
    $("show-cameras").onchange = () => {
      this.view.withCameras = $("show-cameras").checked;
      this.view.redraw();
    };
    $("colouring").addEventListener("change", () => {
      this.faceCamera();
      this.recolour();
    });
    const pickRow = event => {
      const row = event.target.closest("tr[data-leaf]");
      if (row && (event.type === "click" || event.key === "Enter")) this.choose(Number(row.dataset.leaf));
    };
    $("traits").onclick = $("traits").onkeydown = pickRow;
    this.setLabels(labels);
  }

  setLabels(labels) {
    const layers = labels.layers.map(layer => ({...layer, index: unpack(layer.index, layer.wide ? Uint32Array : Uint8Array)}));
    const [colour, ...views] = this.scene.layers, before = $("colouring").value;
    this.labels = labels;
    this.layers = new Map([colour, ...layers, ...views].map(layer => [layer.name, layer]));
    this.leaves = this.layers.get("leaf");
    $("colouring").replaceChildren(...[...this.layers.keys()].map(name => new Option(name)));
    $("colouring").value = this.layers.has(before) ? before : "colour";
    $("organs-option").hidden = !labels.drawing?.stem.length;
    this.numbers = this.leaves ? this.leafNumbers() : [];
    $("numbers").replaceChildren(...this.numbers.map(number => number.button));
    this.pick(null);
  }

  colourBy(name) {
    if (!this.layers.has(name)) return;
    $("colouring").value = name;
    this.faceCamera();
    this.recolour();
  }

  faceCamera() {
    const camera = this.layers.get($("colouring").value).camera;
    if (!camera) return;
    const [x, y, z] = camera.map((value, axis) => value - this.scene.middle[axis]);
    Object.assign(this.view, {turn: Math.atan2(x, -y), tilt: Math.atan2(z, Math.hypot(x, y))});
  }

  leafOf(point) {
    return this.leaves ? this.leaves.ids[this.leaves.index[point]] : 0;
  }

  // A button for each leaf, tied to the point of the leaf that is nearest to its middle.
  leafNumbers() {
    const {ids, index, palette} = this.leaves, {xyz, count} = this.view;
    const found = ids.map((leaf, slot) => ({leaf, rgb: palette[slot], sum: [0, 0, 0], points: 0, least: Infinity}));
    for (let i = 0; i < count; i++) {
      const own = found[index[i]];
      own.points++;
      for (let axis = 0; axis < 3; axis++) own.sum[axis] += xyz[3 * i + axis];
    }
    for (let i = 0; i < count; i++) {
      const own = found[index[i]];
      let distance = 0;
      for (let axis = 0; axis < 3; axis++) distance += (xyz[3 * i + axis] - own.sum[axis] / own.points) ** 2;
      if (distance < own.least) [own.least, own.nearest] = [distance, i];
    }
    return found.filter(({leaf}) => leaf > 0).slice(0, MOST_NUMBERS).map(({leaf, rgb, nearest}) => {
      // Pointers are handled by the stage, so this click comes only from a keyboard.
      const button = element("button", {onclick: event => event.detail || this.choose(leaf)}, String(leaf));
      button.dataset.leaf = leaf;
      button.style.borderColor = `rgb(${rgb})`;
      return {button, point: this.view.point(nearest)};
    });
  }

  tap(x, y) {
    const number = this.hands.pressed.dataset.leaf, point = this.view.pointAt(x, y, TAP_REACH);
    this.choose(number ? Number(number) : point < 0 ? 0 : this.leafOf(point), point);
  }

  // The user has pointed at a leaf, at a `point` of the cloud, or at nothing. A tool can take this over.
  choose(leaf, point = -1) {
    if (this.onChoose) this.onChoose(leaf, point);
    else this.pick(leaf > 0 && leaf !== this.picked ? leaf : null);
  }

  pick(leaf) {
    this.picked = leaf;
    document.body.classList.toggle("picking", leaf !== null);
    for (const node of document.querySelectorAll("[data-leaf]")) node.classList.toggle("picked", node.dataset.leaf === String(leaf));
    const row = document.querySelector("#ranks .picked");
    if (row) {
      const viewer = $("viewer").getBoundingClientRect(), covers = viewer.right > row.getBoundingClientRect().left;
      row.style.scrollMarginTop = covers ? `${viewer.height}px` : 0;
      row.scrollIntoView({block: "nearest"});
    }
    this.recolour();
    this.onPick();
  }

  recolour() {
    const layer = this.layers.get($("colouring").value), {colours, count} = this.view, {marked, picked} = this;
    const seen = layer.seen && unpack(layer.seen, Uint8Array);
    if (layer.rgb) colours.set(unpack(layer.rgb, Uint8Array));
    for (let i = 0; i < count; i++) {
      const hidden = seen && !(seen[i >> 3] & (128 >> (i & 7))), isMarked = marked && marked[i];
      const rgb = isMarked ? MARKED : hidden ? UNSEEN : layer.palette && layer.palette[layer.index[i]];
      const fade = !isMarked && picked !== null && this.leafOf(i) !== picked ? FADE : 0;
      for (let channel = 0; channel < 3; channel++) {
        const level = rgb ? rgb[channel] : colours[3 * i + channel];
        colours[3 * i + channel] = level + fade * (255 - level);
      }
    }
    $("legend").replaceChildren(...(seen ? [["hidden from this view", UNSEEN]] : layer.legend || []).map(
      ([name, rgb]) => element("div", {}, element("i", {className: "swatch", style: `background: rgb(${rgb})`}), name)));
    this.view.redraw();
  }

  // Everything that lies over the points.
  annotate() {
    const canvas = $("lines"), pen = canvas.getContext("2d"), place = this.view.projector(), {drawing, soil} = this.labels;
    const width = canvas.clientWidth, height = canvas.clientHeight;
    Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, {font: "12px system-ui", lineJoin: "round"});

    function stroke(pixels, colour, thickness = 2) {
      pen.beginPath();
      for (const pixel of pixels) pen.lineTo(...pixel);
      for (const [strokeStyle, lineWidth] of [["#fff", thickness + 2], [colour, thickness]]) Object.assign(pen, {strokeStyle, lineWidth}).stroke();
      pen.fillStyle = colour;
    }

    if (drawing && $("show-organs").checked) {
      stroke(drawing.stem.map(place), "#111");
      for (const {midrib, colour} of drawing.leaves) {
        stroke(midrib.map(place), colour);
        pen.beginPath();
        pen.arc(...place(midrib[0]), 4, 0, 2 * Math.PI);
        pen.fill();
      }
    }
    if (soil !== null) {
      const [x, y] = drawing?.stem[0] ?? this.scene.middle, radius = 0.45 * this.view.reach.across;
      const ring = Array.from({length: 49}, (_, i) => place([x + radius * Math.cos(i * Math.PI / 24), y + radius * Math.sin(i * Math.PI / 24), soil]));
      stroke(ring, "#7d5f46", 1.5);
      const [right, row] = ring.reduce((a, b) => a[0] > b[0] ? a : b);
      pen.fillText(`soil, z = ${soil.toFixed(1)} mm`, right + 6, row + 4);
    }
    for (const {name, outline} of this.view.withCameras ? this.scene.cameras : []) {
      const [eye, a, b, c, d] = outline.map(place);
      stroke([eye, a, b, eye, c, d, eye, b, c, d, a], "#2f5f9e", 1);
      pen.fillText(name, eye[0] + 5, eye[1] - 5);
    }
    if (this.trace.length) stroke([...this.trace, this.trace[0]], `rgb(${MARKED})`);
    const ruler = Number((10 ** Math.floor(Math.log10(160 / this.view.scale()))).toPrecision(1));
    stroke([[14, height - 14], [14 + ruler * this.view.scale(), height - 14]], "#444");
    pen.fillText(`${ruler} mm`, 14, height - 21);
    this.placeNumbers(place);
  }

  placeNumbers(place) {
    const taken = [], all = $("colouring").value === "leaf";
    for (const {button, point} of this.numbers) {
      button.hidden = !all && !button.classList.contains("picked");
      let [x, y] = place(point);
      // Lower leaves are placed first, so a number that would cover another gives way upwards.
      while (taken.some(other => Math.hypot(other[0] - x, other[1] - y) < NUMBER_PIXELS)) y -= 3;
      if (!button.hidden) taken.push([x, y]);
      button.style.translate = `calc(${Math.round(x)}px - 50%) calc(${Math.round(y)}px - 50%)`;
    }
  }
}

