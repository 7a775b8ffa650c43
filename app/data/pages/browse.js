// The order of a batch's scans and the colouring travel after the "#" of each address, so Back and links keep them.
const choices = new URLSearchParams(location.hash.slice(1));

function choose(name, value) {
  if (value) choices.set(name, value);
  else choices.delete(name);
  history.replaceState(null, "", `#${choices}`);
}

function withChoices(address, more = {}) {
  return `${address}#${new URLSearchParams({...Object.fromEntries(choices), ...more})}`;
}

// The scans that pass the filters, in the chosen order. Those that lack the value come last.
function chosenScans() {
  const by = choices.get("sort") || "doubt", sign = choices.get("down") ? -1 : 1;
  const words = (choices.get("find") || "").toLowerCase().split(/\s+/), status = choices.get("status");
  const least = choices.get("least"), most = choices.get("most");
  const valued = phytoscanScans.map((scan, place) => ({...scan, value: by === "plant" ? place : scan.values[by] ?? null}));
  return valued
    .filter(scan => (!status || scan.status === status) && words.every(word => scan.words.includes(word)))
    .filter(({value}) => (!least || (value !== null && value >= least)) && (!most || (value !== null && value <= most)))
    .sort((a, b) => (a.value === null) - (b.value === null) || sign * (a.value - b.value));
}

