// Which offers pass a view's filters. Each filter means what it does in `offerbook search`,
// except that what is retired or ended is not in stock.

// Accelerators are prefixed, so that no name in a price list can be taken for one of the others.
const ANY_DEVICE = "any";
const NO_DEVICE = "none";
const DEVICE_PREFIX = "is:";
const deviceChoice = (name) => DEVICE_PREFIX + name;
const isNamedDevice = (choice) => choice.startsWith(DEVICE_PREFIX);
const deviceName = (choice) => choice.slice(DEVICE_PREFIX.length);

const MOST_WORDS = 30; // each takes a bit of a 32-bit number
const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean).slice(0, MOST_WORDS);

/** The rows that pass the view's filters, in its order. */
function rowsInView(offers, view) {
  const words = wordsOf(view.words);
  // Each table is tested once. An entry gets a bit for each word found, or -1 if it fails.
  const marks = (table, passes, textsOf) => offers.tables[table].map((entry) => {
    if (!passes(entry)) return -1;
    const text = words.length ? textsOf(entry).join(" ").toLowerCase() : "";
    return words.reduce((bits, word, at) => bits | (text.includes(word) << at), 0);
  });
  const machineMarks = marks("machine", machineTest(view), (machine) =>
    [machine.instance_type, machine.accelerator, machine.accelerator_variant, machine.offer_id]);
  const placeMarks = marks("place", (place) => isInPlace(offers, place, view), (place) =>
    [place.cloud, place.region, place.zone, ...placeNames(offers, place)]);
  const termsPass = offers.tables.terms.map((terms) => hasTerms(offers, terms, view));
  const priceTests = amountTests(view, true);
  const everyWord = 2 ** words.length - 1;
  const { machine, place, terms } = offers.rows;
  return offers.inOrder(sortOf(view), view.descending).filter((row) =>
    termsPass[terms[row]] && (machineMarks[machine[row]] | placeMarks[place[row]]) === everyWord &&
    priceTests.every((test) => test(offers.prices(row))));
}

/** The tests of the amounts that are typed in: those of prices, or else those of machines. */
function amountTests(view, ofPrices) {
  return Object.entries(AMOUNT_FILTERS)
    .filter(([name, { isPrice = false }]) => view[name] && isPrice === ofPrices)
    .map(([name]) => amountTest(name, view[name]) ?? (() => false));
}

function machineTest(view) {
  const tests = amountTests(view, false);
  return (machine) =>
    hasDevices(machine, view) && hasFabric(machine, view) && !(view.in_stock && machine.why_ended) &&
    (!view.vendor || machine.vendor === view.vendor) &&
    (!view.burstable || view.burstable === (machine.burstable ? "yes" : "no")) &&
    (!view.arch || machine.arch === view.arch) && tests.every((test) => test(machine));
}

function hasDevices(machine, { accelerators, count }) {
  if (count && machine.accelerator_count !== Number(count)) return false;
  if (!accelerators.length) return true;
  if (machine.accelerator === null) return accelerators.includes(NO_DEVICE);
  return accelerators.includes(ANY_DEVICE) ||
    accelerators.includes(deviceChoice(machine.accelerator));
}

function hasFabric(machine, { fabric }) {
  if (fabric === "any") return machine.fabric !== null;
  if (fabric === "none") return machine.fabric === null;
  return !fabric || machine.fabric === fabric;
}

/** An offer whose stock is not stated counts as in stock. */
function hasTerms(offers, terms, { market, in_stock: inStock, max_days: maxDays }) {
  if (maxDays && offers.isStale(terms, Number(maxDays))) return false;
  return (!market || terms.market === market) && !(inStock && terms.available === false);
}

function isInPlace(offers, place, view) {
  if ((view.cloud && place.cloud !== view.cloud) || place.cloud === view.not_cloud) return false;
  if (view.place && !liesIn(offers, place, view.place)) return false;
  // An offer in an unknown country cannot be shown to lie outside this one.
  return !view.not_place ||
    (place[columnOf(view.not_place)] !== null && !liesIn(offers, place, view.not_place));
}

/** An area is `eu`, `continent:CODE` or `country:CODE`. */
function liesIn(offers, { country, continent }, area) {
  if (area === "eu") return offers.eu.includes(country);
  return area === `continent:${continent}` || area === `country:${country}`;
}

const columnOf = (area) => area.startsWith("continent:") ? "continent" : "country";

/** The names of a place's country and continent. */
function placeNames(offers, { country, continent }) {
  return [...offers.countries[country] ?? [], offers.continents[continent] ?? ""];
}

/** The rows that a place filter, or a search for a country, leaves out for stating no place. */
function unplacedRows(offers, view) {
  const names = offers.tables.place.flatMap((place) => placeNames(offers, place));
  const placeWords = new Set(distinct(names).flatMap(wordsOf));
  const words = wordsOf(view.words);
  const otherWords = words.filter((word) => !placeWords.has(word));
  const areas = [view.place, view.not_place].filter(Boolean);
  if (!areas.length && otherWords.length === words.length) return [];
  const columns = areas.length ? areas.map(columnOf) : ["country"];
  const isUnplaced = (row) => columns.some((column) => offers.part("place", row)[column] === null);
  const shown = new Set(rowsInView(offers, view));
  return rowsInView(offers, { ...view, place: "", not_place: "", words: otherWords.join(" ") })
    .filter((row) => isUnplaced(row) && !shown.has(row));
}
