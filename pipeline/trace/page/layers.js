// The graph and the table.
const ROW_HEIGHT = 22;
const LANE_WIDTH = 11;

/** A line for each row, as in a log of commits. A tensor keeps its lane until its last reader. */
function drawGraph() {
  // Edges pass through the tensors that a comparison has no row for.
  const place = new Map(rows.map((row, index) => [row, index]));
  const behind = new Map();
  for (const tensor of tensors) {
    const direct = tensor.inputs.flatMap((name) => tensorNamed.get(name) ?? []);
    behind.set(tensor, [...new Set(direct.flatMap((source) => (place.has(source) ? source : (behind.get(source) ?? []))))]);
  }
  const lastReader = new Map(rows.flatMap((tensor) => behind.get(tensor).map((source) => [source, tensor])));
  const lanes = [];
  const x = (tensor) => 9 + tensor.lane * LANE_WIDTH;
  const y = (tensor) => (place.get(tensor) + 0.5) * ROW_HEIGHT;
  const edges = [];
  const nodes = rows.map((tensor) => {
    const sources = behind.get(tensor).filter((source) => source.index < tensor.index);
    const ended = sources.filter((source) => lastReader.get(source) === tensor).map((source) => source.lane);
    for (const lane of ended) lanes[lane] = false;
    tensor.lane = ended.length ? Math.min(...ended) : [...lanes, false].indexOf(false);
    lanes[tensor.lane] = true;
    const left = 9 + (lanes.lastIndexOf(true) + 1) * LANE_WIDTH;
    lanes[tensor.lane] = lastReader.has(tensor);
    for (const source of sources) {
      const [above, middle] = [y(tensor) - ROW_HEIGHT, y(tensor) - ROW_HEIGHT / 2];
      const d = `M${x(source)} ${y(source)}V${above}C${x(source)} ${middle} ${x(tensor)} ${middle} ${x(tensor)} ${y(tensor)}`;
      edges.push(svg("path", { d }));
    }
    return svg(
      "g",
      { click: () => select(tensor) },
      svg("rect", { y: place.get(tensor) * ROW_HEIGHT, width: "100%", height: ROW_HEIGHT }),
      svg("circle", { cx: x(tensor), cy: y(tensor), r: 4, fill: colour(isFaulty(tensor) ? "red" : "blue") }),
      svg("text", { x: left, y: y(tensor) + 4 }, elide(kindOf(tensor), 21), svg("tspan", { dx: 6 }, nodeOf(tensor).length <= 12 && nodeOf(tensor))),
      svg("title", {}, nodeOf(tensor)),
    );
  });
  const width = Math.max(170, lanes.length * LANE_WIDTH + 140);
  byId("graph").append(svg("svg", { width, height: rows.length * ROW_HEIGHT }, edges, nodes));
  selectionListeners.push((tensor) => choose(byId("graph"), nodes[place.get(tensor)]));
}

function tableColumns() {
  const text = (title, value, show = String) => ({ title, value, show });
  const numeric = (title, value, show = number, hint = "") => ({ title, value, show, hint, isNumber: true });
  const error = (title, part, hint) => numeric(title, (row) => row.compared[part]?.sqnr, decibels, hint);
  const compared = [
    text("Verdict", (row) => row.compared.verdict),
    error("Own dB", "own", "SQNR when both sides' layers are given the same inputs"),
    numeric("Own max", (row) => row.compared.own?.max_error, number, "The largest such error"),
    numeric("Steps", (row) => row.compared.steps, number, "That error in quantisation steps"),
    error("Total dB", "accumulated", "SQNR when each side runs by itself"),
    error("Effect dB", "effect", "SQNR of the output with this layer's own error alone"),
  ];
  const values = [
    text("Shape", (row) => row.size, (_, row) => row.shape.join("×") || "scalar"),
    numeric("Min", (row) => row.min),
    numeric("Max", (row) => row.max),
    numeric("Mean", (row) => row.mean),
    numeric("NaN, ∞", (row) => row.notFinite || undefined, String),
  ];
  return [
    numeric("#", (row) => rows.indexOf(row), String),
    text("Node", nodeOf, (name) => elide(name, comparison ? 18 : 27)),
    text("Operator", kindOf),
    ...(comparison ? compared : values),
    numeric("Saturated", (row) => row.saturated / row.size || undefined, percent),
    numeric("Time", (row) => row.seconds, duration, "Of the workloads that end with this layer"),
  ].filter((column) => rows.some((row) => column.value(row) != null));
}

function drawTable() {
  const columns = tableColumns();
  const body = html("tbody", {});
  const lines = rows.map((row) => {
    const values = columns.map((column) => column.value(row));
    const cells = columns.map((column, index) =>
      html("td", { class: column.isNumber ? "number" : "" }, values[index] == null ? "" : column.show(values[index], row)),
    );
    const element = html("tr", { class: isFaulty(row) ? "fault" : "", title: nodeOf(row), click: () => select(row) }, cells);
    const words = [row.name, nodeOf(row), kindOf(row), row.compared?.verdict].join("\n").toLowerCase();
    return { row, values, element, words };
  });
  let shown = [];
  const mark = (tensor) => choose(byId("table-scroll"), lines.find((line) => line.row === tensor)?.element);
  const refill = () => {
    const wanted = byId("filter").value.toLowerCase();
    shown = lines.filter((line) => line.words.includes(wanted));
    body.replaceChildren(...shown.map((line) => line.element));
    for (const line of lines) line.element.classList.toggle("chosen", line.row === selected);
    byId("count").textContent = wanted ? `${shown.length} of ${lines.length}` : lines.length;
  };
  const sortBy = (index) => {
    const sign = headers[index].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const order = (a, b) =>
      typeof a === "string" && !columns[index].isNumber ? a.localeCompare(b, "en", { numeric: true }) : a - b || 0;
    const isBlank = (value) => value == null || value === "NaN";
    lines.sort(({ values: { [index]: a } }, { values: { [index]: b } }) =>
      isBlank(a) || isBlank(b) ? isBlank(a) - isBlank(b) : sign * order(a, b),
    );
    refill();
    byId("table-scroll").scrollTop = 0;
  };
  const headers = columns.map((column, index) =>
    html("th", { class: column.isNumber ? "number" : "", title: column.hint ?? "", click: () => sortBy(index) }, html("button", {}, column.title)),
  );
  byId("layers").append(html("thead", {}, html("tr", {}, headers)), body);
  byId("filter").addEventListener("input", refill);
  byId("table-scroll").addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    select(shown[shown.findIndex((line) => line.row === selected) + step]?.row);
  });
  refill();
  selectionListeners.push(mark);
}
