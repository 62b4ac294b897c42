// Amounts as `offerbook search` reads them: `32` exactly, `32+` at least, `4x` for each vCPU.

const TOLERANCE = 1e-9;
const GIB_PER_UNIT = { k: 2 ** -20, m: 2 ** -10, g: 1, t: 2 ** 10, p: 2 ** 20 };
const AMOUNT = /^(?<number>\d+\.?\d*|\.\d+)\s*(?:(?<unit>[kmgtp])i?b?)?\s*(?<mark>[+x]?)$/;

// The filters that are typed as amounts, with the column that each one reads.
const AMOUNT_FILTERS = {
  cpus: { column: "vcpus", hint: "a number of vCPUs. Write 8, or 8+ for at least 8" },
  memory: {
    column: "memory_gib",
    isSize: true,
    allowsPerVcpu: true,
    hint: "a size. Write 32, 32+ for at least 32 GiB, or 4x for 4 GiB a vCPU",
  },
  gpu_memory: {
    column: "device_memory_gb",
    isSize: true,
    isMinimum: true,
    hint: "a size. Write 24 for at least 24 GB on each device",
  },
  total_gpu_memory: {
    column: "total_accelerator_memory_gb",
    isSize: true,
    isMinimum: true,
    hint: "a size. Write 320 for at least 320 GB on all devices together",
  },
  capability: {
    column: "compute_capability",
    isMinimum: true,
    hint: "a compute capability. Write 8.0 for at least 8.0",
  },
  network: {
    column: "network_gbps",
    isMinimum: true,
    hint: "a bandwidth. Write 100 for at least 100 Gbit/s",
  },
  max_price: { column: "price", isPrice: true, hint: "a price. Write 20 for at most $20 an hour" },
  max_device_price: {
    column: "price_per_device",
    isPrice: true,
    hint: "a price. Write 2.5 for at most $2.50 an hour",
  },
};

/**
 * A test of a machine or of a row's prices, or null if the text cannot be read. An unknown figure
 * never passes.
 */
function amountTest(name, text) {
  if (!text.trim()) return () => true;
  const { column, isSize, isMinimum, isPrice, allowsPerVcpu } = AMOUNT_FILTERS[name];
  const { number, unit, mark } = AMOUNT.exec(text.trim().toLowerCase())?.groups ?? {};
  if (!number || (unit && !isSize) || (mark === "x" && !allowsPerVcpu)) return null;
  if (mark && isPrice) return null;
  const wanted = Number(number) * (GIB_PER_UNIT[unit] ?? 1);
  return (entry) => {
    const held = entry[column];
    if (held === null) return false;
    if (isPrice) return held <= wanted + TOLERANCE;
    if (mark === "x") return entry.vcpus !== null && held >= entry.vcpus * wanted - TOLERANCE;
    if (mark === "+" || isMinimum) return held >= wanted - TOLERANCE;
    return Math.abs(held - wanted) <= TOLERANCE;
  };
}
