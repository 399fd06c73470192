// The data, the selection, and ways to make elements. Text goes in only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const { comparison, profile } = data;
const byId = (id) => document.getElementById(id);
const groupBy = (items, keysOf) => {
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  return groups;
};

const workloads = profile?.workloads ?? [];
const workloadsOfNode = groupBy(workloads, (workload) => workload.nodes);
const comparedAs = new Map(comparison?.layers.map((layer) => [layer.counterpart, layer]));
const tensors = data.tensors.map((tensor, index) => ({
  ...tensor,
  index,
  compared: comparedAs.get(tensor.name),
  workloads: workloadsOfNode.get(tensor.node) ?? [],
  notFinite: tensor.nans + tensor.infinities,
}));
const tensorNamed = new Map(tensors.map((tensor) => [tensor.name, tensor]));
const tensorsOfNode = groupBy(tensors, (tensor) => [tensor.node]);
// A comparison's rows are its layers, each named for the node that computes it.
const rows = comparison ? tensors.filter((tensor) => tensor.compared) : tensors;
const nodeOf = (tensor) => tensor.compared?.node ?? tensor.node;
const kindOf = (tensor) => tensor.compared?.kind ?? tensor.kind;
const isFaulty = (tensor) => tensor.compared?.verdict === "fault" || tensor.notFinite > 0;

// A workload's time is shown once, on the last row that it computes.
for (const workload of workloads) {
  const own = workload.nodes.flatMap((node) => tensorsOfNode.get(node) ?? []);
  workload.tensor = own.findLast((tensor) => tensor.compared) ?? own.at(-1);
  if (workload.tensor) workload.tensor.seconds = (workload.tensor.seconds ?? 0) + workload.seconds;
}

const selectionListeners = [];
let selected;
function select(tensor) {
  if (!tensor) return;
  selected = tensor;
  for (const listener of selectionListeners) listener(tensor);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (tensor, text) => html("button", { class: "link", click: () => select(tensor) }, text);

/** Moves the class "chosen" within `parent`, and scrolls that alone to show its new owner. */
function choose(parent, element) {
  parent.querySelector(".chosen")?.classList.remove("chosen");
  if (!element?.isConnected) return;
  element.classList.add("chosen");
  const [box, frame] = [element.getBoundingClientRect(), parent.getBoundingClientRect()];
  if (box.top < frame.top + 30 || box.bottom > frame.bottom - 15) {
    parent.scrollTop += box.top - frame.top - frame.height / 2;
  }
}

const elide = (text, most) =>
  text.length <= most ? text : `${text.slice(0, most / 3)}…${text.slice(1 - (2 * most) / 3)}`;
function number(given) {
  const value = Number(given);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? value.toExponential(1) : String(+value.toPrecision(3));
}
const decibels = (value) => (Number.isFinite(value) ? value.toFixed(1) : number(value));
const duration = (seconds) => (seconds < 1e-3 ? `${number(seconds * 1e6)} µs` : `${number(seconds * 1e3)} ms`);
const bytes = (count) => (count < 2 ** 20 ? `${number(count / 2 ** 10)} KiB` : `${number(count / 2 ** 20)} MiB`);
const percent = (share) => `${number(share * 100)}%`;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
