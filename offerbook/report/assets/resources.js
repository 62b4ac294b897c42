// The `resources:` block that plans to one row.

function yamlValue(value) {
  if (Array.isArray(value)) return `[${value.map(quoted).join(", ")}]`;
  const isPlain = /^[a-z][\w./:-]*\w$/i.test(value) && !/^(null|true|false|yes|no|on|off)$/i.test(value);
  return isPlain || typeof value === "number" ? value : quoted(value);
}

function quoted(text) {
  // JSON lets these through, and YAML refuses them or reads them as line breaks.
  return JSON.stringify(text).replace(/[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g, (character) =>
    "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0"));
}

/** The other offers that the plain block admits, and that the planner could prefer. */
function rivalsOf(offers, row) {
  const own = offers.at(row);
  const same = (a, b) => a?.toLowerCase() === b?.toLowerCase();
  const hasSameDevices = (machine) =>
    machine.accelerator === own.accelerator && machine.accelerator_count === own.accelerator_count;
  const fits = offers.tables.machine.map((machine) =>
    !machine.why_ended && machine.cloud === own.cloud &&
    same(machine.instance_type, own.instance_type) && (!own.request || hasSameDevices(machine)));
  const rivals = [];
  offers.rows.machine.forEach((machine, other) => {
    if (!fits[machine] || other === row) return;
    const rival = offers.at(other);
    const isThere = (!own.names_region || same(rival.region, own.region)) &&
      (!own.names_zone || rival.zone === null || same(rival.zone, own.zone));
    const canWin = rival.price !== null && rival.available !== false && rival.price <= own.price;
    if (isThere && canWin && rival.market === own.market) rivals.push(rival);
  });
  return rivals;
}

function resourcesFor(offers, row) {
  const own = offers.at(row);
  const fields = {
    infra: own.infra,
    instance_type: own.instance_type,
    accelerators: own.request,
    market: own.market,
  };
  let rivals = rivalsOf(offers, row);
  const finer = [["offer_id", "offer_id"], ["cpus", "vcpus"], ["memory", "memory_gib"]];
  for (const [field, column] of finer) {
    if (own[column] !== null && rivals.some((rival) => rival[column] !== own[column])) {
      fields[field] = own[column];
      rivals = rivals.filter((rival) => rival[column] === own[column]);
    }
  }
  const isElsewhere = (rival) =>
    (!own.names_region && rival.names_region) || (!own.names_zone && rival.names_zone);
  if (rivals.some(isElsewhere)) {
    fields.exclude = distinct(rivals.filter(isElsewhere).map((rival) => rival.infra));
    rivals = rivals.filter((rival) => !isElsewhere(rival));
  }
  const note = caveat(own, rivals);
  const lines = Object.entries(fields)
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `  ${name}: ${yamlValue(value)}\n`);
  return { note, block: (note && `# ${note}\n`) + "resources:\n" + lines.join("") };
}

function caveat(own, rivals) {
  if (own.why_ended) return `A plan skips this offer: ${own.why_ended}.`;
  if (own.price === null) return "The price is unknown: give it a rate in config.yaml to plan it.";
  if (own.available === false) return "This offer was sold out, so a plan skips it.";
  if (!rivals.length) return "";
  const lowest = rivals.reduce((least, rival) => Math.min(least, rival.price), own.price);
  return "A job file cannot tell this listing apart from others like it. " +
    `A plan takes the cheapest, at ${money(lowest)} an hour.`;
}
