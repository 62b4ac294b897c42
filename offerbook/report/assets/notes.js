// What the reader should know about the rows in view: what is missing, and what is old.

const code = (text) => element("code", {}, text);
const SIZED_CLOUDS = ["gcp", "oci"]; // which make machines to order

/** Say which of the view's settings cannot be met. `absent` are those that the page lacks. */
function drawProblems(view, absent) {
  const problems = Object.entries(AMOUNT_FILTERS)
    .filter(([name]) => !amountTest(name, view[name]))
    .map(([name, { hint }]) => `“${view[name]}” is not ${hint}.`);
  if (absent.length) {
    problems.push(`This page holds no offer with ${absent.join(", or with ")}. ` +
      "Change that filter, or write the page again with other flags.");
  }
  byId("problems").textContent = problems.join(" ");
}

function drawOutOfStock(offers, view) {
  const rows = view.in_stock ? rowsInView(offers, { ...view, in_stock: false }) : [];
  const hasEnded = (row) => offers.part("machine", row).why_ended;
  const isSoldOut = (row) => offers.part("terms", row).available === false && !hasEnded(row);
  const counts = [[hasEnded, "ended or retired"], [isSoldOut, "sold out"]]
    .map(([test, kind]) => [rows.filter(test).length, kind])
    .filter(([count]) => count)
    .map(([count, kind]) => `${whole(count)} ${kind}`);
  const note = byId("out-of-stock");
  note.hidden = !counts.length;
  note.firstElementChild.textContent = `Hidden by “In stock”: ${counts.join(", ")}.`;
}

function drawLeftOut(offers, view) {
  const unplaced = unplacedRows(offers, view);
  byId("unplaced").textContent = unplaced.length
    ? `Left out for stating no country: ${counted(unplaced.length, "offer")} ` +
      `(${offers.cloudsOf(unplaced).join(", ")}).`
    : "";
  const sized = SIZED_CLOUDS.filter((cloud) =>
    offers.clouds.includes(cloud) && ["", cloud].includes(view.cloud));
  const lacksSizes = (view.cpus || view.memory) && sized.length && !offers.is_sized;
  byId("sizes").replaceChildren(...lacksSizes ? [
    `For sizes made to order (${sized.join(", ")}), give `, code("--cpus"), " and ",
    code("--memory"), " to ", code("offerbook report"), ".",
  ] : []);
}

function drawAgeNotes(offers, rows) {
  const terms = distinct(rows.map((row) => offers.part("terms", row)));
  // No refresh changes what a page of an earlier date holds.
  const old = terms.filter((entry) =>
    !offers.is_of_the_past && !entry.undated && offers.isStale(entry));
  byId("stale").replaceChildren(...old.length
    ? [`Some prices are over ${offers.stale_after_days} days old.`, ...updateAdvice(old)]
    : []);
  const undated = terms.filter((entry) => entry.undated);
  const clouds = distinct(undated.map((entry) => entry.cloud)).sort().join(", ");
  byId("undated").replaceChildren(...undated.length
    ? [`Some prices are undated, and may be of any age (${clouds}).`, ...updateAdvice(undated)]
    : []);
}

/** Sentences on how to get newer prices than those with these terms. */
function updateAdvice(terms) {
  const cloudsFor = (way) =>
    distinct(terms.filter((entry) => entry.updated_by === way).map((entry) => entry.cloud)).sort();
  const commands = cloudsFor("import").map((cloud) =>
    `offerbook import FILE --cloud ${cloud} --observed-at DATE`);
  if (cloudsFor("refresh").length) {
    commands.unshift(`offerbook refresh ${cloudsFor("refresh").join(" ")}`);
  }
  const advice = commands.flatMap((command, at) => [at ? " and " : " Run ", code(command)]);
  if (commands.length) advice.push(", then write this page again.");
  for (const cloud of cloudsFor("rates")) {
    advice.push(` ${cloud} has no price API, so give plans today's prices as prices.rates in ` +
      "config.yaml.");
  }
  return advice;
}
