// Creates DOM elements. A string child always becomes a text node, and is never parsed as HTML.

/**
 * @param {string} tagName
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function createElement(tagName, className, ...children) {
  const element = document.createElement(tagName);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} tagName
 * @param {Record<string, string | number>} attributes
 */
export function createSvgElement(tagName, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}
