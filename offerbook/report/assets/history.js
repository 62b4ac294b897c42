// The price history: a panel for each accelerator, with its notes, chart and figures.

const FILTERS_THAT_HISTORY_LACKS = [...TEXT_SETTINGS, "in_stock"]
  .filter((name) => !["count", "cloud", "market"].includes(name));

function drawHistory(offers, view, names, colourOf) {
  const figuresAreOpen = Boolean(byId("history").querySelector("details[open]"));
  const panels = names.map((name) => ({ name, lines: historyLines(offers, name, view) }));
  const scale = chartScale(panels.flatMap(({ lines }) => lines));
  byId("history").replaceChildren(...panels.map(({ name, lines }) => element("section", {},
    element("h2", {}, `${name}: price history`),
    ...lines.length ? [
      historyChart(lines, scale, colourOf),
      cloudLegend(lines, colourOf),
      !view.market && marketLegend(lines),
    ] : [],
    element("p", { class: "history-note muted" }, historyNote(offers, lines, view)),
    lines.length > 0 && historyFigures(lines, figuresAreOpen))));
}

/** A line for each cloud and market. Among its points, null is a snapshot with no such offer. */
function historyLines(offers, name, view) {
  const count = view.count ? Number(view.count) : null;
  const lines = [];
  for (const cloud of offers.clouds) {
    if (view.cloud && cloud !== view.cloud) continue;
    for (const { accelerator, device_count, market, points } of offers.history[cloud].series) {
      if (accelerator !== name || device_count !== count) continue;
      if (view.market && market !== view.market) continue;
      lines.push({
        cloud,
        market,
        label: seriesName(cloud, market, view),
        dashes: DASHES[offers.markets.indexOf(market)],
        points: points.map((point) => point && historyPoint(...point)),
      });
    }
  }
  return lines.filter((line) => line.points.some(isPriced));
}

const historyPoint = (seen, price, undated) => ({ time: Date.parse(seen), price, undated });

function historyNote(offers, lines, view) {
  if (!lines.length) return "No known prices.";
  const notes = ["The lowest listed price per device-hour, on the day it was seen."];
  if (FILTERS_THAT_HISTORY_LACKS.some((name) => view[name])) {
    notes.push("Only the count, cloud and market filters apply here.");
  }
  if (lines.some((line) => line.points.some((point) => point?.undated))) {
    notes.push("Undated prices are drawn on the day of their import.");
  }
  const clouds = distinct(lines.map((line) => line.cloud));
  if (clouds.every((cloud) => offers.history[cloud].held === 1)) {
    notes.push("Each refresh adds a point.");
  }
  for (const cloud of clouds) {
    const { held, drawn } = offers.history[cloud];
    if (held > drawn) notes.push(`${cloud}: ${drawn} of ${whole(held)} snapshots are drawn.`);
  }
  return notes.join(" ");
}

function cloudLegend(lines, colourOf) {
  const entries = distinct(lines.map((line) => line.cloud)).map((cloud) =>
    element("li", { colour: colourOf(cloud) }, cloud));
  return element("ul", { class: "legend" }, ...entries);
}

function marketLegend(lines) {
  const dashesOf = new Map(lines.map((line) => [line.market, line.dashes]));
  const entries = [...dashesOf].map(([market, dashes]) => {
    const sample = element("path", { d: "M0 4H28", "stroke-dasharray": dashes });
    return element("li", { colour: "var(--muted)" },
      element("svg", { width: 28, height: 8 }, sample), marketText(market));
  });
  return element("ul", { class: "legend markets" }, ...entries);
}

function historyFigures(lines, isOpen) {
  const paragraphs = lines.map(({ label, points }) => {
    const figures = points.filter(Boolean).map(({ time, undated, price }) =>
      `${dayText(time, undated)} ${money(price)}`);
    return element("p", {}, element("b", {}, `${label}: `), figures.join(", "));
  });
  const details = element("details", {}, element("summary", {}, "Figures"), ...paragraphs);
  details.open = isOpen;
  return details;
}
