// The operator's page. A barcode reader is a keyboard, so every key must reach the id box and every read the station.
const RETRY_MS = 500, REACTION_MS = 1500, BEEP = {hertz: 330, seconds: 0.4};
const identity = $("form").dataset.identity, box = $("plant");
// Reads wait here, in order, until the station has taken them. They outlast a reload.
const outbox = JSON.parse(sessionStorage.getItem(identity) || "[]");
let state = {queue: [], refused: [], tiles: []}, lastSeen = {at: 0}, online = true, sending = false;
let renaming = null, refusal = "", alarms = "", speaker;

const pause = () => new Promise(resume => setTimeout(resume, RETRY_MS));
const button = (label, onclick, more) => element("button", {type: "button", onclick, ...more}, label);

// Show `items` in a list. An item that has not changed keeps its element, so that a click under way is not lost.
function fill(id, items, build) {
  const list = $(id), old = new Map([...list.children].map(node => [node.shows, node]));
  const nodes = items.map((item, index) => {
    const shows = JSON.stringify(item), node = old.get(shows) || Object.assign(build(item, index), {shows});
    old.delete(shows);
    return node;
  });
  for (const node of old.values()) node.remove();
  let next = list.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = node.nextElementSibling;
    else list.insertBefore(node, next);
  }
}

function beep() {
  speaker ??= new AudioContext();
  const tone = new OscillatorNode(speaker, {frequency: BEEP.hertz});
  tone.connect(speaker.destination);
  tone.start();
  tone.stop(speaker.currentTime + BEEP.seconds);
}

function show() {
  const unsent = outbox.filter(({path}) => path === "scan").map(({data}) => ({plant: data.plant, number: data.number}));
  const waiting = [...state.queue.filter(pot => pot.name !== state.scanning), ...unsent];
  box.placeholder = renaming ? `The right id for the scan of ${renaming.plant}` : "Type or scan a plant id";
  box.classList.toggle("renaming", !!renaming);
  $("scan").textContent = renaming ? "Rename" : "Scan";
  $("progress").value = state.progress || 0;
  $("message").textContent = state.message;
  $("error").textContent = [state.error, refusal].filter(Boolean).join(" ");
  $("notice").textContent = state.notice;
  $("offline").textContent = online ? "" : "The station does not answer, so Stop does nothing. Start phytoscan station again: this page keeps what you read, and reconnects.";
  fill("refused", state.refused.length ? [state.refused] : [], ids => element("div", {},
    `Not scanned, because the rig was taken: ${ids.join(", ")}. Read each again when its plant is in the rig. `,
    button("Understood", () => act("forget-refusals"))));
  $("question").hidden = !state.question;
  $("asked").textContent = state.question?.text;
  fill("choices", state.question?.choices || [], choice => button(choice.label, () => act("answer", choice)));
  $("waiting").hidden = !waiting.length;
  fill("queue", waiting, ({plant, name, doubt}) => element("span", {className: doubt ? "pot doubt" : "pot"}, plant,
    button("×", () => act("remove", {name}), {ariaLabel: `Remove ${plant}`, title: "Its pot is not on the belt", disabled: !name})));
  $("pictured").textContent = state.pictured && `Pictures of ${state.pictured}`;
  fill("tiles", state.tiles, ({name, version}, index) => element("figure", {},
    element("img", {src: `tiles/${index}?${version}`, alt: name}), element("figcaption", {}, name)));
  const now = [state.error, state.question?.text, ...state.refused, !online].filter(Boolean).join();
  if (now && now !== alarms && navigator.userActivation?.hasBeenActive) beep();
  alarms = now;
}

function summary({plant, status, key}) {
  const address = key && `results/plants/${encodeURIComponent(key)}/report.html`;
  const name = element("b", {}, key ? element("a", {href: address, target: "report"}, plant) : plant);
  return [name, " ", element("span", {className: `badge ${status}`}, status), " "];
}

function card(scan) {
  const {name, key, time, message, traits = []} = scan, actions = [];
  if (scan.saved) actions.push(button("Rename", () => startRenaming(scan)), button("Set aside", () => act("set-aside", {name})));
  if (scan.status === "set aside") actions.push(button("Put back", () => act("put-back", {name})));
  return element("div", {className: "scan"},
    scan.has_picture ? element("img", {loading: "lazy", src: `results/plants/${encodeURIComponent(key)}/thumbnail.jpg`, alt: ""}) : "",
    element("div", {}, ...summary(scan), element("time", {className: "quiet"}, time), element("div", {}, message),
      element("div", {className: "quiet"}, ...traits.map(text => element("span", {className: "trait"}, text)))),
    element("span", {className: "actions"}, ...actions));
}

function showScans({today, cards}) {
  $("count").textContent = `${today} scanned today`;
  $("tables").hidden = !cards.some(scan => scan.key || scan.status === "failed");
  fill("history", cards, card);
  const last = cards.find(scan => scan.status !== "processing") || cards[0];
  fill("last", last ? [last] : [], scan => element("span", {}, element("span", {className: "quiet"}, "Last: "), ...summary(scan),
    element("span", {className: "quiet"}, (scan.traits || []).slice(0, 2).join(" · "))));
}

// Replies can overtake each other, so an older state is passed over. A new token is that of a restarted station.
function accept(news) {
  if (news.identity !== identity) return location.reload();
  if (state.scanning) lastSeen = {name: state.scanning, at: Date.now()};
  if (news.token !== state.token || news.version >= state.version) state = news;
  online = true;
  show();
}

async function listen() {
  let scans;
  for (let known = ""; ;) {
    try {
      const news = await (await fetch(`state${known}`)).json();
      accept(news);
      if (scans !== news.token + news.scans) showScans(await (await fetch("scans")).json());
      scans = news.token + news.scans;
      // A browser allows few connections to one address. If forgotten tabs each held one open, Stop would have to wait.
      known = document.hidden ? "" : `/${news.version}`;
      if (document.hidden) await pause();
    } catch {
      [online, known, scans] = [false, "", undefined];
      show();
      await pause();
    }
  }
}

// Whether the station has dealt with the request, if only by refusing it.
async function post(path, data = {}) {
  try {
    const reply = await fetch(path, {method: "POST", headers: {"X-Token": state.token}, body: JSON.stringify(data)});
    if (reply.status === 403) return false;
    const answer = await reply.json();
    refusal = reply.ok ? "" : answer.error;
    if (reply.ok) accept(answer);
    return true;
  } catch {
    return false;
  }
}

async function act(path, data) {
  if (!await post(path, data)) refusal = "That did not reach the station. Try again.";
  show();
}

async function send(...requests) {
  const keep = () => sessionStorage.setItem(identity, JSON.stringify(outbox));
  outbox.push(...requests);
  keep();
  show();
  if (sending) return;
  for (sending = true; outbox.length;) {
    if (!await post(outbox[0].path, outbox[0].data)) await pause();
    else outbox.shift();
    keep();
    show();
  }
  sending = false;
}

function submit() {
  const plant = box.value.trim().slice(0, 1000), name = renaming?.name;
  box.value = "";
  if (!plant) return;  // A reader may end with both CR and LF.
  renaming = null;
  send({path: "scan", data: {plant, name, number: crypto.randomUUID()}});
}

// Stop goes ahead of all reads. It also follows those that are on their way, which would start the rig again.
function stop() {
  // A scan that ended within a person's time to react is still the one that they mean.
  const justEnded = !outbox.length && Date.now() - lastSeen.at < REACTION_MS ? lastSeen.name : null;
  act("stop", {name: state.scanning || justEnded});
  if (outbox.length) send({path: "stop"});
}

function startRenaming(scan) {
  renaming = scan;
  box.focus();
  show();
}

function takeKey(event) {
  const typing = event.target === box;
  // Some readers send CR and LF as Ctrl+M and Ctrl+J, and some end with Tab.
  const ends = event.key === "Enter" || (event.ctrlKey && ["j", "m"].includes(event.key)) || (event.key === "Tab" && typing && box.value);
  const isText = event.key.length === 1 && !event.metaKey && (!event.ctrlKey || event.altKey);
  if (event.key === "Escape") {
    renaming = null;
    stop();
  } else if (ends && !event.isComposing) {
    event.preventDefault();
    event.stopPropagation();
    submit();
  } else if (isText && !typing && !(event.key === " " && !box.value && event.target.matches("button, a, input"))) {
    // No id starts with a space, so that key is left to press the control that Tab has reached.
    event.preventDefault();
    event.stopPropagation();
    box.value += event.key;
    box.focus();
  }
}

function watchKeyboard(view) {
  view.addEventListener("keydown", takeKey, true);
  for (const type of ["focus", "blur"]) view.addEventListener(type, () => setTimeout(() => $("unfocused").hidden = document.hasFocus()));
}

// Reports open below the id box, since a tab of their own would take the keyboard.
function showReport(shown) {
  $("report").hidden = $("close-report").hidden = !shown;
  $("desk").hidden = shown;
}

$("form").onsubmit = event => {
  event.preventDefault();
  submit();
};
$("stop").onclick = stop;
$("close-report").onclick = () => {
  showReport(false);
  box.focus();
};
addEventListener("click", event => {
  if (event.target.closest("a[target=report]")) showReport(true);
  // A control that kept the focus would be pressed again by the next space.
  if (event.detail && event.target !== box && document.activeElement !== box) document.activeElement.blur();
});
// While a report loads, its keys would go nowhere, so the id box holds the keyboard.
$("report").onload = () => {
  watchKeyboard($("report").contentWindow);
  $("report").contentWindow.addEventListener("beforeunload", () => box.focus());
};
watchKeyboard(window);
listen();
send();
