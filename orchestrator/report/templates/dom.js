"use strict";
// Text reaches the page only as text nodes and attribute values, so nothing in a log can become markup.
const byId = id => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(3).filter(child => child));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (path, text) => html("a", {href: "../" + path.split("/").map(encodeURIComponent).join("/")}, text);
const number = value => String(Math.abs(value) >= 1000 ? Math.round(value) : +value.toPrecision(3));
