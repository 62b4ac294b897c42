// The offers, held by column. A row is a number, and points into three small tables.

async function unpack(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// What a column sorts by: the table that holds entry, and its value there.
const SORT_VALUES = {
  cloud: ["place", (entry) => entry.cloud],
  place: ["place", (entry) => entry.zone === null ? entry.region : `${entry.region} ${entry.zone}`],
  machine: ["machine", (entry) => entry.instance_type],
  cpus: ["machine", (entry) => entry.vcpus],
  memory: ["machine", (entry) => entry.memory_gib],
  accelerator: ["machine", (entry) => entry.accelerator],
  count: ["machine", (entry) => entry.accelerator_count],
  market: ["terms", (entry) => entry.market],
  age: ["terms", (entry) => entry.undated ? null : entry.observed_at && -Date.parse(entry.observed_at)],
};

class Offers {
  #orders = new Map();

  constructor(data) {
    Object.assign(this, data);
    this.length = this.rows.price.length;
    this.clouds = distinct(this.tables.place.map((entry) => entry.cloud)).sort();
    this.accelerators = distinct(this.tables.machine.map((entry) => entry.accelerator)).sort(alphabetical);
  }

  countryName(code) {
    return this.countries[code]?.[0] ?? code;
  }

  part(table, row) {
    return this.tables[table][this.rows[table][row]];
  }

  perDevice(row) {
    const count = this.part("machine", row).accelerator_count;
    return this.rows.price[row] !== null && count ? this.rows.price[row] / count : null;
  }

  prices(row) {
    return { price: this.rows.price[row], price_per_device: this.perDevice(row) };
  }

  at(row) {
    const parts = Object.keys(this.tables).map((table) => this.part(table, row));
    return Object.assign(this.prices(row), ...parts);
  }

  /** The clouds of `rows`, each once. */
  cloudsOf(rows) {
    return distinct(rows.map((row) => this.part("place", row).cloud)).sort();
  }

  /** Whether a price is old, or of an unknown age. */
  isStale({ observed_at, undated }, days = this.stale_after_days) {
    return undated || !(Date.now() - Date.parse(observed_at) <= days * DAY);
  }

  /** Every row, sorted once for each order. What is unknown comes last in both directions. */
  inOrder(sort, descending) {
    const name = `${sort} ${descending}`;
    if (!this.#orders.has(name)) {
      const value = this.#sortValue(sort);
      const keys = new Float64Array(this.length).map((_, row) => {
        const known = value(row);
        return known === null ? Number.MAX_VALUE : descending ? -known : known;
      });
      // The sort is stable, so starting from the price order breaks ties by price.
      const start = name === "price false"
        ? Array.from(keys.keys())
        : this.inOrder("price", false).slice();
      this.#orders.set(name, start.sort((a, b) => keys[a] - keys[b]));
    }
    return this.#orders.get(name);
  }

  #sortValue(sort) {
    if (sort === "price") return (row) => this.rows.price[row];
    if (sort === "device") return (row) => this.perDevice(row);
    const [table, read] = SORT_VALUES[sort];
    const values = this.tables[table].map(read);
    const ordered = distinct(values).sort((a, b) =>
      typeof a === "number" ? a - b : alphabetical(a, b));
    const rank = new Map(ordered.map((entry, at) => [entry, at]));
    const ranks = values.map((entry) => rank.get(entry) ?? null);
    return (row) => ranks[this.rows[table][row]];
  }
}
