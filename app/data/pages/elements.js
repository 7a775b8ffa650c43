const $ = id => document.getElementById(id);

// Children that are strings stay text.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Inside the station's page all typing is a plant's id, so fields of the class "typed" are hidden there.
document.documentElement.classList.toggle("framed", window !== window.top);

