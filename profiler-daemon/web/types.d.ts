// What the server sends. All but Graph and Heat are the API's messages, which proto/inflight/v1 describes.

interface Weight {
  samples: number;
  nanoseconds: number;
}

interface Coverage {
  start: string | null;
  end: string | null;
  duration_nanoseconds: number;
  period_nanoseconds: number;
  event: string;
  warnings: string[];
}

interface Cost {
  name: string;
  self: Weight;
  total: Weight;
}

interface Share {
  name: string;
  weight: Weight;
}

interface Top {
  coverage: Coverage;
  total: Weight;
  rows: Cost[];
}

interface Callers {
  coverage: Coverage;
  total: Weight;
  function: Cost;
  callers: Share[];
  callees: Share[];
}

interface Change {
  name: string;
  before: number;
  after: number;
  change: number;
  is_noise: boolean;
}

interface Diff {
  coverage: Coverage;
  base_coverage: Coverage;
  total: Change;
  rows: Change[];
}

interface Marker {
  name: string;
  start: string;
  end: string;
}

/** As in src/query/heat.rs. */
interface Heat {
  start: number;
  step: number;
  cpus: (number | null)[];
}

interface Timeline {
  markers: Marker[];
  coverage: Coverage;
  start: string;
  step_nanoseconds: number;
  duration_nanoseconds: number[];
  series: { value: string; nanoseconds: number[] }[];
  others: number[];
}

interface GraphSide {
  coverage: Coverage;
  counts: number[];
  amount: number;
}

/** As in src/formats/html.rs. */
interface Graph {
  names: string[];
  callers: number[];
  name_indexes: number[];
  side: GraphSide;
  base: GraphSide | null;
  is_change: number[];
  is_share: boolean;
}

interface Answers {
  timeline: Timeline;
  heat: Heat;
  graph: Graph;
  top: Top;
  diff: Diff;
  callers: Callers;
  values: { values: Share[] };
}

/** Parameters of the page's address, or of a request. An empty one is left out. */
type Fields = Record<string, string | string[]>;

/** From and to, in milliseconds since the Unix epoch. */
type Span = [number, number];
