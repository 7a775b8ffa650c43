// The tools that correct a plant. Each edit is saved at once, and the server answers with the new traits and labels.
const OUTLINE_POINTS = 300;
const PROMPTS = {
  merge: leaf => `Click the leaf that leaf ${leaf} is part of.`,
  split: leaf => `Draw round the part of leaf ${leaf} that is a leaf of its own.`,
  region: leaf => `Draw round ${leaf ? `a part of leaf ${leaf}` : "a region. It reaches right through the plant"}.`,
  soil: () => "Click a point that is level with the soil.",
};

class Editor {
  // `state` has the token, the revision that the page shows, and what the plant's kind allows.
  constructor(viewer, state) {
    Object.assign(this, {viewer, state, tool: null, outlines: []});
    for (const tool of Object.keys(PROMPTS)) $(tool).onclick = () => this.take(this.tool === tool ? null : tool);
    for (const action of ["undo", "redo"]) $(action).onclick = () => this.send({action});
    $("delete").onclick = () => this.send({action: "delete", leaf: viewer.picked});
    $("renumber").onchange = () => this.send({action: "renumber", leaf: viewer.picked, to: Number($("renumber").value)});
    $("relabel").onchange = () => this.send({...JSON.parse($("relabel").value), ...this.region()});
    $("soil-level").onchange = () => $("soil-level").value && this.send({action: "soil", z: Number($("soil-level").value)});
    $("unset-soil").onclick = () => this.send({action: "soil", z: null});
    addEventListener("keydown", event => {
      if (event.key === "Escape") this.take(null);
      if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || event.target.matches("input")) return;
      event.preventDefault();
      $(event.shiftKey ? "redo" : "undo").click();
    });
    viewer.onPick = () => this.refresh();
    viewer.hands.onOutline = path => this.outline(path);
    this.take(null);
  }

  // Pick up a tool, or with null put it down. A region that was drawn stays only while more is drawn on it.
  take(tool) {
    const {viewer} = this;
    this.tool = tool;
    if (tool !== "region" && viewer.marked) {
      [this.outlines, viewer.marked] = [[], null];
      viewer.recolour();
    }
    viewer.hands.drawing = tool === "split" || tool === "region";
    viewer.onChoose = {
      merge: leaf => leaf > 0 && leaf !== viewer.picked && this.send({action: "merge", leaf: viewer.picked, to: leaf}),
      soil: (_, point) => point >= 0 && this.send({action: "soil", z: viewer.view.point(point)[2]}),
    }[tool] || (tool && (() => {}));
    this.refresh();
    if (tool) this.say(PROMPTS[tool](viewer.picked), "asking");
    else this.say("");
  }

  region() {
    return {outlines: this.outlines, leaf: this.viewer.picked};
  }

  outline(path) {
    const {viewer} = this, every = Math.ceil(path.length / OUTLINE_POINTS);
    const pixels = path.filter((_, index) => index % every === 0).map(pixel => pixel.map(Math.round));
    const outline = {screen_from_world: viewer.view.screenFromWorld(), pixels};
    if (this.tool === "split") return this.send({action: "new_leaf", outlines: [outline], leaf: viewer.picked});
    this.outlines.push(outline);
    this.mark(outline);
    this.tool = null;
    viewer.hands.drawing = false;
    viewer.onChoose = () => {};
    this.refresh();
    this.say("Choose what the red points are. To narrow them down, turn the plant and press Region again.", "asking");
  }

  // Show which points lie within this outline and all before it.
  mark({screen_from_world: [across, down], pixels}) {
    const {viewer} = this, {xyz, count, canvas: {width, height}} = viewer.view;
    const pen = new OffscreenCanvas(width, height).getContext("2d");
    for (const pixel of pixels) pen.lineTo(...pixel);
    pen.fill("evenodd");
    const inside = pen.getImageData(0, 0, width, height).data, marked = viewer.marked ??= new Uint8Array(count).fill(1);
    for (let i = 0; i < count; i++) {
      const point = [xyz[3 * i], xyz[3 * i + 1], xyz[3 * i + 2]];
      const column = Math.floor(dot(across, point) + across[3]), row = Math.floor(dot(down, point) + down[3]);
      const within = column >= 0 && column < width && inside[4 * (row * width + column) + 3] > 127;
      marked[i] &= within && (viewer.picked === null || viewer.leafOf(i) === viewer.picked);
    }
    viewer.recolour();
  }

  refresh() {
    const {state, viewer, tool} = this, leaves = viewer.leaves?.ids.filter(leaf => leaf > 0) ?? [];
    for (const id of ["merge", "split", "delete", "renumber"]) {
      Object.assign($(id), {hidden: !state.has_leaves || !!viewer.marked || tool === "soil", disabled: viewer.picked === null});
    }
    for (const id of Object.keys(PROMPTS)) $(id).setAttribute("aria-pressed", tool === id);
    for (const id of ["undo", "redo"]) $(id).disabled = !state[`can_${id}`];
    $("soil").hidden = !state.has_soil;
    Object.assign($("soil-level"), {hidden: tool !== "soil", value: viewer.labels.soil?.toFixed(1) ?? "", placeholder: "z, mm"});
    $("unset-soil").hidden = tool !== "soil" || viewer.labels.soil === null;
    const numbers = Array.from({length: Math.min(leaves.at(-1) ?? 0, 500)}, (_, index) => index + 1);
    $("renumber").replaceChildren(
      element("option", {value: "", hidden: true}, "Renumber"),
      ...numbers.filter(number => number !== viewer.picked).map(number => new Option(`as ${number}`, number)));
    const options = state.classes.map(([to, name]) => [name, {action: "relabel", to}]);
    if (state.has_leaves) {
      options.push(["a new leaf", {action: "new_leaf"}], ["no leaf", {action: "assign", to: 0}]);
      options.push(...leaves.map(to => [`part of leaf ${to}`, {action: "assign", to}]));
    }
    $("relabel").hidden = !viewer.marked;
    $("relabel").replaceChildren(
      element("option", {value: "", hidden: true}, "These points are…"),
      ...options.map(([name, edit]) => new Option(name, JSON.stringify(edit))));
  }

  say(text, tone = "") {
    this.idleHint ??= `${this.state.has_leaves ? "Click a leaf to correct it. " : ""}${$("hint").textContent}`;
    Object.assign($("hint"), {textContent: text || this.idleHint, className: `quiet ${tone}`});
  }

  async send(edit) {
    if ($("tools").getAttribute("aria-busy") === "true") return;
    $("tools").setAttribute("aria-busy", "true");
    this.take(null);
    this.say("Saving and measuring…", "asking");
    try {
      const body = JSON.stringify({...edit, revision: this.state.revision});
      const answer = await (await fetch("edit", {method: "POST", headers: {"X-Token": this.state.token}, body})).json();
      if (answer.error) return this.say(answer.error, "refused");
      for (const [id, html] of Object.entries(answer.parts)) $(id).innerHTML = html;
      Object.assign(this.state, answer.editor);
      this.viewer.setLabels(answer.labels);
      this.say(`${answer.done} The traits and the batch's tables are up to date.`);
    } catch {
      this.say("phytoscan does not answer, so this edit may not be saved. Start it again and reload the page.", "refused");
    } finally {
      $("tools").setAttribute("aria-busy", "false");
    }
  }
}

