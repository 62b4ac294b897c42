// Each cloud's lowest price for a device: a panel for each accelerator, all on one scale.

function drawBars(offers, rows, view, names, colourOf) {
  const panels = names.map((name) => ({ name, bars: cheapestOffers(offers, rows, name, view) }));
  const prices = panels.flatMap(({ bars }) => bars.map(({ price }) => price ?? 0));
  const fullWidthPrice = Math.max(...prices) || 1;
  byId("bars").replaceChildren(...panels.map(({ name, bars }) => {
    const items = bars.map((bar) => barItem(bar, fullWidthPrice, colourOf));
    return element("section", {},
      element("h2", {}, `${name}: lowest price per device-hour`),
      items.length
        ? element("ul", { class: "bars" }, ...items)
        : element("p", { class: "muted" }, "Nothing that passes the filters is on offer."));
  }));
}

/** For each cloud, the cheapest offer that can be bought. One that is all sold out has no price. */
function cheapestOffers(offers, rows, name, view) {
  const cheapest = new Map();
  for (const row of rows) {
    const machine = offers.part("machine", row);
    if (machine.accelerator !== name || machine.why_ended) continue;
    const { cloud, market, available } = offers.part("terms", row);
    const label = seriesName(cloud, market, view);
    const isSoldOut = available === false;
    const bar = { label, row, isSoldOut, price: isSoldOut ? null : offers.perDevice(row) };
    if (!cheapest.has(label) || byPrice(bar, cheapest.get(label)) < 0) cheapest.set(label, bar);
  }
  return [...cheapest.values()].sort(byPrice).map((bar) => ({ ...bar, offer: offers.at(bar.row) }));
}

/** Known prices come first, then unknown ones, then what is sold out. */
function byPrice(one, other) {
  const price = (bar) => bar.price ?? Number.MAX_VALUE;
  return one.isSoldOut - other.isSoldOut || price(one) - price(other);
}

function barItem({ label, offer, price, isSoldOut }, fullWidthPrice, colourOf) {
  const details = small(
    !isSoldOut && offer.count_text && `×${offer.count_text}`,
    offer.undated ? "undated" : `${ageText(offer)} old`,
    !isSoldOut && offer.label);
  const size = { width: `${(100 * price) / fullWidthPrice}%`, height: "100%", rx: 2 };
  return element("li", { colour: colourOf(offer.cloud) },
    element("span", {}, `${label} `, details),
    element("svg", { "aria-hidden": true }, price !== null && element("rect", size)),
    element("b", { class: isSoldOut ? "warning" : "" }, isSoldOut ? "sold out" : money(price)));
}
