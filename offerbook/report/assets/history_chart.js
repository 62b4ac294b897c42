// Drawing lines of prices over time. Widths are in percent, so a resize needs no redraw.

const DASHES = ["", "6 3", "2 3", "10 3 2 3", "12 4", "1 6"]; // by market
const CHART = { height: 190, top: 10, bottom: 22 };
const ONE_REFRESH = 10 * 60_000; // dates that are all this close are drawn as one
const isPriced = (point) => Boolean(point) && point.price !== null;

/** One scale for all the lines, so that charts side by side can be compared. */
function chartScale(lines) {
  const points = lines.flatMap((line) => line.points).filter(Boolean);
  const first = points.reduce((least, { time }) => Math.min(least, time), Infinity);
  const last = points.reduce((most, { time }) => Math.max(most, time), -Infinity);
  const ticks = priceTicks(points.reduce((most, { price }) => Math.max(most, price ?? 0), 0) || 1);
  const { height, top, bottom } = CHART;
  return {
    first,
    last,
    ticks,
    x: (time) => (last - first > ONE_REFRESH ? (100 * (time - first)) / (last - first) : 50),
    y: (price) => top + (height - top - bottom) * (1 - price / ticks.at(-1)),
  };
}

/** Round figures from 0 to just above `most`. */
function priceTicks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const steps = [1, 2, 2.5, 5, 10].map((factor) => factor * power);
  const step = steps.find((size) => size * 5 >= most) ?? most;
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, at) =>
    Number((at * step).toPrecision(3)));
}

function historyChart(lines, scale, colourOf) {
  const grid = scale.ticks.flatMap((price) => [
    element("line", { x1: 0, x2: "100%", y1: scale.y(price), y2: scale.y(price) }),
    element("text", { x: -8, y: scale.y(price) + 4, "text-anchor": "end" }, `$${price}`),
  ]);
  const drawn = lines.map((line) =>
    element("g", { colour: colourOf(line.cloud) }, linePath(line, scale), ...lineDots(line, scale)));
  const described = { role: "img", "aria-label": "Price history. The figures follow." };
  return element("svg", { class: "chart", height: CHART.height, ...described },
    ...grid, ...dateLabels(scale), ...drawn);
}

function dateLabels({ first, last, x }) {
  const middle = (first + last) / 2;
  const isOneDay = isoDay(first) === isoDay(last) || last - first <= ONE_REFRESH;
  const labels = isOneDay ? [[middle, "middle"]] : [[first, "start"], [last, "end"]];
  if (last - first > 3 * DAY) labels.push([middle, "middle"]);
  return labels.map(([time, anchor]) =>
    element("text", { x: `${x(time)}%`, y: CHART.height - 4, "text-anchor": anchor }, isoDay(time)));
}

/** The line breaks where a price is missing, and where an older row becomes the cheapest. */
function linePath({ points, dashes }, { x, y }) {
  const steps = points.map((point, at) => {
    if (!isPriced(point)) return "";
    const before = points[at - 1];
    const isJoined = isPriced(before) && before.time <= point.time;
    return `${isJoined ? "L" : "M"}${x(point.time)} ${y(point.price)}`;
  });
  // A path cannot be given in percent, so it is drawn 100 wide and stretched.
  const stretched = { viewBox: `0 0 100 ${CHART.height}`, preserveAspectRatio: "none" };
  return element("svg", stretched,
    element("path", { d: steps.join(""), "stroke-dasharray": dashes }));
}

function lineDots({ points, label }, { x, y }) {
  return points.filter(isPriced).map(({ time, undated, price }) =>
    element("circle", { cx: `${x(time)}%`, cy: y(price), r: points.length > 20 ? 2 : 4 },
      element("title", {}, `${label}, ${dayText(time, undated)}: ${money(price)}`)));
}
