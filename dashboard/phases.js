// Cuts a request's timeline into phases. Times are seconds since it arrived.

/** Their names. Where legs overlap, the first of these is what the request was waiting for. */
export const PHASES = {
  decode: "Decode",
  prefill: "Prefill",
  encode: "Encode",
  wait: "Wait for first token",
  answer: "Whole answer",
  side: "Side call",
  failed: "Failed",
  cancelled: "Cancelled",
  queue: "Queue",
  router: "Router and scripts",
};

const isCancelled = (leg) => leg.reason === "cancelled";
export const hasFailed = (leg) => (leg.reason ? !isCancelled(leg) : leg.status >= 400);

const searchPhase = (request) => (request.queued > 0 ? "queue" : "router");

function workOf(leg, request, end) {
  const whole = (phase) => [{ phase, from: leg.started, to: end }];
  const hasOutput = leg.first_output !== undefined && !(leg.status >= 400);
  if (hasFailed(leg) && !(hasOutput && request.stream)) return whole("failed");
  // A request that is cut short was still waiting for its last leg.
  if (isCancelled(leg) && !hasOutput && !leg.served) return whole("cancelled");
  if (leg.role === "prefill" || leg.role === "encode") return whole(leg.role);
  if (!leg.served && !leg.reason && leg.output_events === 0) return whole("side");
  if (!request.stream) return whole("answer");
  if (!hasOutput) return whole("wait");
  return [
    { phase: "wait", from: leg.started, to: leg.first_output },
    { phase: "decode", from: leg.first_output, to: end },
  ];
}

/** A detached leg has none, since only its start is known. */
export function segmentsOf(leg, request) {
  if (leg.detached) {
    return [];
  }
  const search = { phase: searchPhase(request), from: leg.scheduled, to: leg.started };
  const end = Math.min(leg.ended ?? Infinity, request.duration);
  return [search, ...workOf(leg, request, end)].filter(({ from, to }) => to > from);
}

/** The last search for a backend, if it found none. */
export function fruitlessSearch(request) {
  const entered = (suffix) => request.states.filter(({ state }) => state.endsWith(suffix));
  const searches = entered("_Scheduling");
  return searches.length > entered("_Allocated").length
    ? { phase: searchPhase(request), from: searches.at(-1).at, to: request.duration }
    : null;
}

/** The whole request as segments that neither overlap nor leave a gap. */
export function overviewOf(request) {
  const all = [
    ...request.legs.flatMap((leg) => segmentsOf(leg, request)),
    fruitlessSearch(request),
    { phase: "router", from: 0, to: request.duration },
  ].filter(Boolean);
  const edges = [...new Set(all.flatMap(({ from, to }) => [from, to]))].sort((a, b) => a - b);
  return edges.slice(1).map((to, index) => {
    const from = edges[index];
    const under = all.filter((segment) => segment.from <= from && segment.to >= to);
    const phase = Object.keys(PHASES).find((name) => under.some((one) => one.phase === name));
    return { phase, from, to };
  });
}

/** Pairs of a phase and its seconds, in the order that they first occur. */
export function totalsOf(segments) {
  const totals = new Map();
  for (const { phase, from, to } of segments) {
    totals.set(phase, (totals.get(phase) ?? 0) + to - from);
  }
  return [...totals];
}
