export const getElement = (id) => document.getElementById(id);

export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

/** Sets an element's text, and hides the element if `text` is empty. */
export function setText(element, text) {
  element.textContent = text ?? "";
  element.hidden = !text;
}

/** Replaces an element's children, and hides the element if there are none. */
export function setChildren(element, children) {
  element.replaceChildren(...children);
  element.hidden = children.length === 0;
}

export const createElement = (tagName, properties) => Object.assign(document.createElement(tagName), properties);

export const createChip = (label, onclick) =>
  createElement("button", { type: "button", className: "chip", textContent: label, onclick });

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
