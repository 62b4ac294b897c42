// Amounts as `offerbook search` reads them: `32` exactly, `32+` at least, `4x` for each vCPU.

const TOLERANCE = 1e-9;
const GIB_PER_UNIT = { k: 2 ** -20, m: 2 ** -10, g: 1, t: 2 ** 10, p: 2 ** 20 };
const AMOUNT = /^(?<number>\d+\.?\d*|\.\d+)\s*(?:(?<unit>[kmgtp])i?b?)?\s*(?<mark>[+x]?)$/;

// The filters that are typed as amounts, with the machine's column that each one reads.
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
};

/** A test of a machine, or null if the text cannot be read. An unknown figure never passes. */
function amountTest(name, text) {
  if (!text.trim()) return () => true;
  const { column, isSize, isMinimum, allowsPerVcpu } = AMOUNT_FILTERS[name];
  const { number, unit, mark } = AMOUNT.exec(text.trim().toLowerCase())?.groups ?? {};
  if (!number || (unit && !isSize) || (mark === "x" && !allowsPerVcpu)) return null;
  const wanted = Number(number) * (GIB_PER_UNIT[unit] ?? 1);
  return (machine) => {
    const held = machine[column];
    if (held === null) return false;
    if (mark === "x") return machine.vcpus !== null && held >= machine.vcpus * wanted - TOLERANCE;
    if (mark === "+" || isMinimum) return held >= wanted - TOLERANCE;
    return Math.abs(held - wanted) <= TOLERANCE;
  };
}
