// The table of backends. Only one page of it is in the document, and rows are updated in place.
import { COLUMNS, healthOf, textsOf } from "./backend-columns.js";
import { arrange, byId, element, percentage, setText } from "./dom.js";
import * as format from "./format.js";
import { showRoles } from "./roles.js";
import { matcher } from "./search.js";

const PAGE_SIZE = 100;
const collator = new Intl.Collator("en", { numeric: true });

const body = element("tbody");
let backends = [];
let rows = new Map();
let page = 0;
let sort = { column: COLUMNS[0], direction: 1 };

const startsGroup = (column, index) => column.group !== COLUMNS[index - 1]?.group;

function classOf(column, index) {
  const names = [column.isFigure ? "figure" : "text", startsGroup(column, index) && "first"];
  return names.filter(Boolean).join(" ");
}

function groupHeading(column, index) {
  const colspan = COLUMNS.filter((other) => other.group === column.group).length;
  const isFirst = index === 0 || startsGroup(column, index);
  return isFirst && element(column.group ? "th" : "td", { colspan }, column.group);
}

const headings = COLUMNS.map((column, index) => {
  const button = element("button", { type: "button", title: column.help }, column.title);
  button.addEventListener("click", () => {
    const first = column.isFigure ? -1 : 1;
    sort = { column, direction: sort.column === column ? -sort.direction : first };
    turnTo(0);
  });
  return element("th", { scope: "col", class: classOf(column, index) }, button);
});

function newRow() {
  const cells = COLUMNS.map((column, index) =>
    element(
      "td",
      { class: classOf(column, index) },
      element("span", { class: column.isState && "state" }),
      element("span", { class: "aside" }),
      element("span", { class: "problem" }),
    ),
  );
  return element("tr", {}, cells);
}

function fillCell(cell, column, { text, aside, problem, tone, meter }) {
  setText(cell.firstChild, text);
  setText(cell.children[1], aside ?? "");
  setText(cell.children[2], problem ?? "");
  if (!column.isFigure) {
    cell.title = [text, aside, problem].filter(Boolean).join("\n");
  }
  cell.firstChild.dataset.tone = tone ?? "";
  cell.classList.toggle("meter", Number.isFinite(meter));
  cell.style.setProperty("--share", percentage(meter ?? 0));
}

function rowOf(backend) {
  const row = rows.get(backend.url) ?? newRow();
  COLUMNS.forEach((column, index) => {
    fillCell(row.cells[index], column, column.cell(backend));
  });
  return row;
}

// What is unknown comes last, whichever the direction.
function compare(left, right) {
  const [a, b] = [left, right].map((backend) => sort.column.order(backend) ?? null);
  if (a === null || b === null) {
    return (a === null) - (b === null);
  }
  return sort.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function showPaging(total) {
  const last = Math.min((page + 1) * PAGE_SIZE, total);
  const isPaged = total > PAGE_SIZE;
  const range = isPaged ? `${page * PAGE_SIZE + 1}–${last} of ` : "";
  const matching = total < backends.length ? " matching" : "";
  setText(byId("backend-count"), `${range}${format.count(total)}${matching}`);
  Object.assign(byId("backends-previous"), { hidden: !isPaged, disabled: page === 0 });
  Object.assign(byId("backends-next"), { hidden: !isPaged, disabled: last === total });
}

function render() {
  const matches = matcher(byId("backend-filter").value);
  const found = backends.filter((backend) => matches(textsOf(backend))).sort(compare);
  page = Math.max(Math.min(page, Math.ceil(found.length / PAGE_SIZE) - 1), 0);
  const shown = found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  rows = new Map(shown.map((backend) => [backend.url, rowOf(backend)]));
  arrange(body, [...rows.values()]);
  showPaging(found.length);
  const direction = sort.direction > 0 ? "ascending" : "descending";
  COLUMNS.forEach((column, index) => {
    headings[index].setAttribute("aria-sort", column === sort.column ? direction : "none");
  });
}

function turnTo(number) {
  page = number;
  render();
  byId("backend-scroll").scrollTop = 0;
}

function summaryOf(queued) {
  const inflight = backends.reduce((sum, backend) => sum + backend.inflight, 0);
  const unwell = backends.filter((backend) => ["bad", "warn"].includes(healthOf(backend)[1]));
  const attention = unwell.length > 0 ? ` (${format.count(unwell.length)} to check)` : "";
  return [
    format.plural(backends.length, "backend") + attention,
    `${format.count(inflight)} in flight`,
    `${format.count(queued)} queued`,
  ].join(" · ");
}

export function showBackends(description) {
  backends = description.backends;
  setText(byId("summary"), summaryOf(description.queued));
  showRoles(backends);
  render();
}

const groups = element("tr", { class: "groups" }, COLUMNS.map(groupHeading));
const widths = COLUMNS.map(({ width }) => element("col", { style: { width } }));
byId("backends").append(
  element("colgroup", {}, widths),
  element("thead", {}, groups, element("tr", {}, headings)),
  body,
);
byId("backend-filter").addEventListener("input", () => turnTo(0));
byId("backends-previous").addEventListener("click", () => turnTo(page - 1));
byId("backends-next").addEventListener("click", () => turnTo(page + 1));
