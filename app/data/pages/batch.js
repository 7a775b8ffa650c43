// Sorts and filters the cards, and returns to the one that was opened last.
const cards = new Map([...$("cards").children].map(card => [card.dataset.key, card]));

function arrange() {
  const sorted = $("sort").selectedOptions[0], unit = sorted?.dataset.unit;
  const scans = chosenScans().filter(scan => cards.has(scan.key)), list = new DocumentFragment();
  for (const {key, value} of scans) {
    const card = cards.get(key), shown = value?.toLocaleString("en", {maximumFractionDigits: value < 100 ? 1 : 0});
    card.querySelector(".sorted").textContent = unit === undefined ? "" : `${sorted.text} ${shown ?? "-"} ${unit}`;
    card.hash = choices;
    list.append(card);
  }
  $("cards").replaceChildren(list);
  $("range").hidden = unit === undefined;
  $("shown").textContent = scans.length < cards.size ? `${scans.length} of ${cards.size} shown` : "";
}

for (const name of ["find", "status", "sort", "down", "least", "most"]) {
  $(name).value = choices.get(name) || "";
  $(name).oninput = () => {
    choose(name, $(name).value);
    if (name === "sort") for (const limit of ["least", "most"]) choose(limit, $(limit).value = "");
    arrange();
  };
}
$("cards").onclick = event => choose("at", event.target.closest(".card")?.dataset.key);
history.scrollRestoration = "manual";
addEventListener("pageshow", () => {
  const card = cards.get(choices.get("at"));
  card?.scrollIntoView({block: "center"});
  card?.focus({preventScroll: true});
});
arrange();
