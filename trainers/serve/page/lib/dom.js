// Building elements. A string always becomes text, never markup.

export function element(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A name, set apart so that its direction of writing cannot reorder what stands around it. */
export function name(text) {
  return element("bdi", {}, text);
}

export function small(...children) {
  return element("span", { class: "small" }, children);
}

// False, null and undefined stand for nothing, among attributes and among children.
function filled(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key.replace(/^on/, ""), value);
    else if (isGiven(value)) node.setAttribute(key, value);
  }
  node.append(...children.flat(Infinity).filter(isGiven));
  return node;
}

function isGiven(value) {
  return value !== false && value !== null && value !== undefined;
}
