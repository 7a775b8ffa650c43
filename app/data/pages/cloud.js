// Draws points on a 2D canvas with a depth buffer, so it needs no graphics driver. The points come shuffled: while
// the view moves, as many are drawn as fit in a frame, and the rest follow over the next frames once it is still.
// FRAME_MS leaves time for shading within a sixtieth of a second.
const FRAME_MS = 9, STILL_MS = 150, FEWEST_POINTS = 20000, LARGEST_DOT = 14, ZOOMS = [0.5, 60];

function unpack(text, Type) {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  return new Type(bytes.buffer);
}

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

class CloudView {
  // All lengths are mm. `colours` holds the RGB of each point, and `onFrame` is called whenever the picture changes.
  constructor(canvas, scene, onFrame) {
    Object.assign(this, {canvas, scene, onFrame, pointsPerFrame: 5 * FEWEST_POINTS, job: 0, withCameras: false});
    const steps = unpack(scene.xyz, Int16Array);
    this.count = steps.length / 3;
    this.xyz = new Float32Array(steps.length);
    this.reach = {across: scene.step, up: scene.step};
    for (let i = 0; i < steps.length; i += 3) {
      for (let axis = 0; axis < 3; axis++) this.xyz[i + axis] = scene.middle[axis] + scene.step * steps[i + axis];
      this.reach.across = Math.max(this.reach.across, scene.step * Math.sqrt(steps[i] ** 2 + steps[i + 1] ** 2));
      this.reach.up = Math.max(this.reach.up, scene.step * Math.abs(steps[i + 2]));
    }
    this.normals = scene.normals && unpack(scene.normals, Int8Array);
    this.colours = new Uint8Array(3 * this.count);
    this.reset();
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }

  reset() {
    Object.assign(this, {turn: 0.6, tilt: 0.2, zoom: 1, centre: [...this.scene.middle]});
    this.redraw();
  }

  point(index) {
    return [...this.xyz.subarray(3 * index, 3 * index + 3)];
  }

  // The directions right, up and towards the viewer.
  axes() {
    const c = Math.cos(this.turn), s = Math.sin(this.turn), C = Math.cos(this.tilt), S = Math.sin(this.tilt);
    return [[c, s, 0], [-s * S, c * S, C], [s * C, -c * C, S]];
  }

  // Pixels for each mm.
  scale() {
    let {across, up} = this.reach;
    for (const {outline} of this.withCameras ? this.scene.cameras : []) {
      const [x, y, z] = outline[0].map((value, axis) => value - this.scene.middle[axis]);
      [across, up] = [Math.max(across, Math.hypot(x, y)), Math.max(up, Math.abs(z))];
    }
    const fit = Math.min(this.canvas.clientWidth / across, this.canvas.clientHeight / Math.hypot(up, across / 2));
    return 0.48 * this.zoom * fit;
  }

  // Two rows of four, which give a point's column and row.
  screenFromWorld() {
    const [right, up] = this.axes(), scale = this.scale();
    const row = (axis, middle) => [...axis, middle - dot(axis, this.centre)];
    return [row(right.map(v => scale * v), this.canvas.clientWidth / 2), row(up.map(v => -scale * v), this.canvas.clientHeight / 2)];
  }

  projector() {
    const [across, down] = this.screenFromWorld();
    return point => [dot(across, point) + across[3], dot(down, point) + down[3]];
  }

  rotate(across, down) {
    this.turn -= across / 150;
    this.tilt = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, this.tilt + down / 150));
    this.redraw();
  }

  pan(across, down) {
    const [right, up] = this.axes(), scale = this.scale();
    // The centre stays near the cloud, so the plant cannot be lost.
    const limit = Math.max(this.reach.across, this.reach.up);
    this.centre = this.centre.map((value, axis) => {
      const offset = value - this.scene.middle[axis] + (down * up[axis] - across * right[axis]) / scale;
      return this.scene.middle[axis] + Math.max(-limit, Math.min(limit, offset));
    });
    this.redraw();
  }

  // What lies under the pixel (x, y) stays there.
  magnify(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const before = this.zoom;
    this.zoom = Math.max(ZOOMS[0], Math.min(ZOOMS[1], before * factor));
    const slip = 1 - this.zoom / before;
    this.pan(slip * (x - this.canvas.clientWidth / 2), slip * (y - this.canvas.clientHeight / 2));
  }

  // The index of the point that shows nearest to a pixel, within `reach` pixels, or -1.
  pointAt(x, y, reach) {
    const {width, height, owner} = this.shown;
    let best = -1, least = reach ** 2;
    for (let v = Math.max(0, Math.round(y - reach)); v < Math.min(height, y + reach); v++) {
      for (let u = Math.max(0, Math.round(x - reach)); u < Math.min(width, x + reach); u++) {
        const distance = (u - x) ** 2 + (v - y) ** 2;
        if (owner[v * width + u] >= 0 && distance < least) [best, least] = [owner[v * width + u], distance];
      }
    }
    return best;
  }

  redraw() {
    const job = ++this.job;
    this.canvas.setAttribute("aria-busy", "true");
    requestAnimationFrame(async () => {
      if (job !== this.job || !this.canvas.clientWidth || !this.canvas.clientHeight) return;
      const quick = Math.min(this.count, this.pointsPerFrame), start = performance.now();
      let frame = this.emptyFrame(quick);
      this.plot(frame, 0, quick);
      const affordable = quick * FRAME_MS / Math.max(performance.now() - start, 1);
      this.pointsPerFrame = Math.max(FEWEST_POINTS, Math.round((this.pointsPerFrame + affordable) / 2));
      this.show(frame);
      if (quick < this.count) {
        await new Promise(resume => setTimeout(resume, STILL_MS));
        if (job !== this.job) return;
        frame = this.emptyFrame(this.count);
        for (let first = 0; first < this.count; first += 2 * quick) {
          this.plot(frame, first, Math.min(this.count, first + 2 * quick));
          await new Promise(requestAnimationFrame);
          if (job !== this.job) return;
        }
        this.show(frame);
      }
      this.canvas.setAttribute("aria-busy", "false");
    });
  }

  // For each pixel, the point that `owner`s it and its nearness. Dots are as large as closes the gaps between `points`.
  emptyFrame(points) {
    const width = this.canvas.clientWidth, height = this.canvas.clientHeight;
    const gap = this.scene.spacing * this.scale() * Math.sqrt(this.count / points);
    const spare = this.spare?.owner.length === width * height ? this.spare : {};
    const {owner = new Int32Array(width * height), near = new Float32Array(width * height)} = spare;
    const size = Math.max(2, Math.min(LARGEST_DOT, Math.ceil(1.4 * gap)));
    return {width, height, size, points, owner: owner.fill(-1), near: near.fill(-Infinity)};
  }

  plot({width, height, size, owner, near}, first, last) {
    const [[a, b, , left], [d, e, f, top]] = this.screenFromWorld(), [g, h, k] = this.axes()[2], xyz = this.xyz;
    const shift = 0.5 - size / 2;
    for (let i = first; i < last; i++) {
      const x = xyz[3 * i], y = xyz[3 * i + 1], z = xyz[3 * i + 2];
      const column = a * x + b * y + left + shift, row = d * x + e * y + f * z + top + shift;
      if (column < 0 || row < 0 || column + size > width || row + size > height) continue;
      const nearness = g * x + h * y + k * z;
      for (let start = (row | 0) * width + (column | 0), rows = size; rows--; start += width) {
        for (let at = start; at < start + size; at++) {
          if (nearness > near[at]) {
            near[at] = nearness;
            owner[at] = i;
          }
        }
      }
    }
  }

  show(frame) {
    const {width, height, size, owner, near} = frame, {colours, normals} = this, [g, h, k] = this.axes()[2];
    if (this.image?.width !== width || this.image.height !== height) {
      Object.assign(this.canvas, {width, height});
      this.image = new ImageData(width, height);
    }
    const pixels = new Uint32Array(this.image.data.buffer).fill(0xffffffff);
    const step = size + 1, below = step * width, steepness = this.scale() / (12 * step);
    for (let at = 0; at < owner.length; at++) {
      const i = 3 * owner[at];
      if (i < 0) continue;
      // A pixel darkens as far as its neighbours stand in front of it, which sets one leaf off against another.
      let front = near[at];
      if (at >= below && at < owner.length - below) {
        front = Math.max(front, near[at - step], near[at + step], near[at - below], near[at + below]);
      }
      let light = 1 - 0.4 * Math.min(1, (front - near[at]) * steepness);
      if (normals) light *= 0.7 + 0.3 * Math.min(1, Math.abs(g * normals[i] + h * normals[i + 1] + k * normals[i + 2]) / 127);
      pixels[at] = 0xff000000 | (colours[i + 2] * light) << 16 | (colours[i + 1] * light) << 8 | colours[i] * light;
    }
    this.canvas.getContext("2d").putImageData(this.image, 0, 0);
    [this.spare, this.shown] = [this.shown, frame];
    this.onFrame();
  }
}

