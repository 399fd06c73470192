// The headline, and putting the page together.

/** Says what matters most, and returns the tensor that it is about. */
function drawVerdict() {
  const say = (isBad, tensor, before, after) => {
    byId("verdict").className = isBad ? "bad" : "";
    byId("verdict").append(before, tensor ? link(tensor, elide(nodeOf(tensor), 90)) : "", after);
    return tensor;
  };
  const least = (candidates, value) => candidates.reduce((a, b) => (a && value(a) <= value(b) ? a : b), undefined);
  if (comparison) {
    const fault = tensorNamed.get(comparison.layers.find((layer) => layer.verdict === "fault")?.counterpart);
    if (fault) {
      const { max_error, sqnr } = fault.compared.own ?? fault.compared.accumulated;
      return say(true, fault, "First fault: ", ` (${kindOf(fault)}), with an SQNR of ${decibels(sqnr)} dB and errors of up to ${number(max_error)}.`);
    }
    const worst = least(rows.filter((row) => Number.isFinite(row.compared.effect?.sqnr)), (row) => row.compared.effect.sqnr);
    if (!worst) return say(false, undefined, "No layer is at fault.", "");
    return say(false, worst, "No layer is at fault. The output loses most to ", `, which alone leaves it at ${decibels(worst.compared.effect.sqnr)} dB.`);
  }
  const first = tensors.find((tensor) => tensor.notFinite);
  if (first) return say(true, first, "The first NaN or infinity comes from ", ` (${first.kind}).`);
  const slowest = least(tensors.filter((tensor) => tensor.seconds), (tensor) => -tensor.seconds);
  if (!slowest) return say(false, undefined, "Every value is finite.", "");
  return say(false, slowest, "Every value is finite. The slowest work ends with ", `, and takes ${duration(slowest.seconds)}.`);
}

function drawFacts() {
  const outputs = Object.entries(comparison?.outputs ?? {}).slice(0, 3);
  const parts = [
    plural(tensors.length, "tensor"),
    comparison && `${plural(rows.length, "layer")} compared over ${plural(comparison.runs, "input")}`,
    ...outputs.map(([name, error]) => `${elide(name, 30)}: ${decibels(error.sqnr)} dB`),
    profile && `${duration(profile.seconds)} a run on ${plural(profile.threads, "thread")}`,
    profile && `${plural(workloads.length, "workload")} · ${number(profile.macs / 1e6)} million multiply-accumulates`,
  ];
  document.title = byId("title").textContent = data.title;
  byId("facts").textContent = parts.filter(Boolean).join(" · ");
}

let highlighters = [];
function drawCharts() {
  highlighters = [comparison ? drawErrors() : drawRanges(), ...(profile ? [drawTimeline(), drawMemory()] : [])];
  if (selected) for (const highlight of highlighters) highlight(selected);
}

drawFacts();
drawGraph();
drawTable();
drawCharts();
addEventListener("resize", drawCharts);
selectionListeners.push(showDetails, (tensor) => highlighters.forEach((highlight) => highlight(tensor)));
select(drawVerdict() ?? rows[0]);
