// Sets a plant's page going: the viewer, the links to its neighbours and the enlarged views.
const data = JSON.parse($("data").textContent);
const viewer = data.scene && new Viewer(data.scene, data.labels);

// Back returns to a list whose address is older than the colouring, so the tab remembers it too.
function rememberedColouring(name) {
  try {
    if (name) sessionStorage.phytoscanColouring = name;
    return sessionStorage.phytoscanColouring;
  } catch {
    return undefined;  // The browser allows no storage.
  }
}

function linkNeighbours() {
  if (!$("neighbours") || typeof phytoscanScans === "undefined") return;
  const key = $("neighbours").dataset.key, scans = chosenScans(), place = scans.findIndex(scan => scan.key === key);
  $("neighbours").hidden = false;
  $("all").href = withChoices("../../report.html", {at: key});
  $("place").textContent = place < 0 ? "" : `${place + 1} of ${scans.length}`;
  for (const [id, scan] of [["previous", scans[place - 1]], ["next", scans[place + 1]]]) {
    if (scan) Object.assign($(id), {title: scan.plant, href: withChoices(`../${encodeURIComponent(scan.key)}/report.html`)});
  }
}

if (viewer) {
  viewer.colourBy(rememberedColouring() || choices.get("colour") || (data.editor && "leaf"));
  $("colouring").addEventListener("change", () => {
    rememberedColouring($("colouring").value);
    choose("colour", $("colouring").value);
    linkNeighbours();
  });
  if (data.editor) new Editor(viewer, data.editor);
}
linkNeighbours();

document.querySelectorAll("#views figure").forEach((figure, index) => {
  const image = figure.querySelector("img");
  figure.onclick = () => {
    figure.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
    if (figure.classList.toggle("large") && data.editor) {
      // The page holds only small pictures. A server can give the whole photograph, if the capture is still there.
      const whole = element("img", {src: `photograph/${index}`, onload: () => image.src = whole.src});
    }
  };
});
addEventListener("keydown", event => {
  if (event.key === "Escape") document.querySelector("figure.large")?.classList.remove("large");
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if ($("neighbours")) $({n: "next", p: "previous"}[event.key])?.click();
});
