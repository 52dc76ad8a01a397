// The types that the scripts' annotations name. This file is not served.

// Elements.

type Tags = HTMLElementTagNameMap;
type Child = Node | string;
/** An input's own events have it as their target. */
type Properties<E> = Partial<Omit<E, "oninput" | "onchange">> & {
  oninput?: (event: { target: E }) => void;
  onchange?: (event: { target: E }) => void;
};

// The API's answers, as far as the scripts read them.

type Answer<Path> =
  Path extends "/api/v1/plan-drafts" ? Draft
  : Path extends "/api/v1/plan-previews" ? Preview
  : Path extends "/api/v1/backtests" ? Backtest
  : Path extends `/api/v1/plans/${string}/text` ? { revision: number; text: string }
  : unknown;

type Dataset = { id: string };
type NewDraft = { plan: Table; text?: undefined } | { text: string; plan?: undefined };
type Draft = { text: string; plan: Table | null; mistake: Mistake | null };
type Mistake = { path: string; line?: number | null; cause: string };

type Preview = {
  in: number;
  out: number;
  cut: boolean;
  alerts: number;
  stages: { kind: string; in: number; out: number }[];
  series: SeriesPreview[];
};
type SeriesPreview = { meter: string; channel: string; in: number; out: number; flagged: number; chart: string | null };

type Alert = { kind: string; severity: string; message: string; start: string };
type Outcome = "both" | "new" | "lost";
type Backtest = {
  readings: number;
  meters: number;
  from: string | null;
  to: string | null;
  counts: ({ kind: string; severity: string } & Record<Outcome, number>)[];
  both: { tried: Alert; current: Alert }[];
  new: Alert[];
  lost: Alert[];
};

// A plan. It comes from any TOML that was typed, so no key can be relied on to have its proper type.

/** A `nan` or an `inf` comes as null. */
type Value = string | number | boolean | null | Value[] | Table;
type Table = { [key: string]: Value };
type List = "stage" | "destination";
/** Nothing takes the key out of its table. */
type Setter = (value: Value | undefined) => void;

/** `plans/forms.json`. */
type Forms = Record<List, Kind[]> & {
  tables: Record<string, Field[]>;
  conditions: Record<string, string[]>;
  flags: string[];
};
type HasFields = { fields?: Field[]; of?: string[] };
type Kind = HasFields & { kind: string; group: string; about: string };
type Field = HasFields & {
  key: string;
  type: "text" | "secret" | "choice" | "number" | "window" | "lines" | "pairs" | "switch" | "condition" | "table" | "kinds";
  title?: string;
  help?: string;
  hint?: string;
  choices?: string[];
  default?: string | number;
  start?: Value;
};

/** A node of a query's condition. */
type Condition = Group | Test;
type Group = { join: "all" | "any" | "none"; parts: Condition[] };
type Test = { join?: undefined; field: string; label?: string; test: string; value: Value };

// Graphs.

/** Milliseconds from the graph's start, and the values there. JSON has null for one that is too large. */
type Point = [after: number, values: [low: number | null, mean: number | null, high: number | null]];
type Chart = {
  graph: HTMLElement & { points?: Point[] };
  box: DOMRect;
  from: number;
  within: (x: number) => number;
  timeAt: (x: number) => number;
  xAt: (time: number) => number;
};
