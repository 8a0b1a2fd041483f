"use strict";
// Text from the data reaches the page only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const dialog = document.getElementById("cell");
// Worst first. A sign goes with each colour, so that the page reads without colour.
const SIGNS = {
  crash: "✗", timeout: "✗", fail: "✗", error: "✗", "not-run": "?", stale: "T",
  limited: "▲", documented: "D", compiled: "C", pass: "✓", skipped: "–", unsupported: "U",
};
const WORST_FIRST = Object.keys(SIGNS);
const CASES_A_PAGE = 200;

const results = data.runs.flatMap((run, device) =>
  run.rows.map(([index, status, checks, limitations, message, profile]) => {
    const [id, suite, primitive, dtype, variant, params] = data.cases[index];
    const words = [id, ...limitations].join(" ").toLowerCase();
    return { device, id, suite, primitive, dtype, variant, params, status, checks, limitations, message, profile, words };
  }));

function make(tag, attributes, ...children) {
  const isSvg = ["svg", "line", "circle", "text", "title"].includes(tag);
  const node = document.createElementNS(`http://www.w3.org/${isSvg ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

const groupBy = (items, key) => Map.groupBy(items, (item) => item[key]);
const worstStatus = (items) => WORST_FIRST.find((status) => items.some((item) => item.status === status));
const chip = (status, text) => make("span", { class: `chip ${status}` }, `${SIGNS[status]} ${text}`);

function cellButton(cases) {
  const status = worstStatus(cases);
  const passed = cases.filter((each) => each.status === "pass").length;
  const { primitive, dtype, device } = cases[0];
  const title = `${primitive}, ${dtype}, ${data.runs[device].title}`;
  const button = make("button", {
    class: `chip ${status}`,
    style: `--heat: ${20 + 40 * (1 - passed / cases.length)}%`,
    title: `${title}: ${status}`,
  }, `${SIGNS[status]} ${passed}/${cases.length}`);
  button.onclick = () => openCell(title, cases);
  return button;
}

function suiteTable(suite, cases) {
  const present = groupBy(cases, "dtype");
  const dtypes = data.dtypes.filter((dtype) => present.has(dtype));
  const several = data.runs.length > 1;
  const head = [suite, ...(several ? [""] : []), ...dtypes].map((name) => make("th", { scope: "col" }, name));
  const bodies = [...groupBy(cases, "primitive")].map(([primitive, all]) =>
    make("tbody", {}, [...groupBy(all, "device")].map(([device, own], line) => {
      const cells = groupBy(own, "dtype");
      const { title } = data.runs[device];
      return make("tr", {},
        make("th", { scope: "row" }, line ? "" : primitive),
        several ? make("th", { title }, make("small", {}, `${device + 1}. ${title.split(/[ ,]/)[0]}`)) : [],
        dtypes.map((dtype) => make("td", {}, cells.has(dtype) ? cellButton(cells.get(dtype)) : [])));
    })));
  return make("table", {}, make("thead", {}, make("tr", {}, head)), bodies);
}

function showMatrix() {
  const { search, ...chosen } = Object.fromEntries(new FormData(filters));
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = Object.entries(chosen).filter(([, value]) => value);
  const shown = results.filter((each) =>
    wanted.every(([key, value]) => String(each[key]) === value) && words.every((word) => each.words.includes(word)));
  document.getElementById("shown").value = `${shown.length} of ${results.length} results`;
  document.getElementById("matrix").replaceChildren(...[...groupBy(shown, "suite")].map((suite) => suiteTable(...suite)));
}

function caseDetails(each) {
  const run = data.runs[each.device];
  const checks = Object.entries(each.checks).map(([name, [error, tolerance]]) =>
    `${name}: error ${error ?? "not finite"}, tolerance ${tolerance}`);
  const lines = [
    ...each.limitations.map((name) => `[${name}] ${run.reasons[name]}`),
    each.message,
    ...checks,
    each.message.includes("rerun: ") ? "" : `rerun: ${run.rerun.replace("CASE_ID", each.id)}`,
  ];
  return make("details", {},
    make("summary", {}, chip(each.status, each.status), " ", each.id),
    make("pre", {}, lines.filter(Boolean).join("\n")));
}

// Errors on a logarithmic scale. A point is [x, error, label, whether it is over its tolerance].
function plot(caption, points, ticks) {
  const [width, height, left, bottom, lowest, highest] = [460, 200, 44, 22, -2, 6];
  const decade = (error) => Math.min(highest, Math.max(lowest, Math.log10(error ?? Infinity)));
  const top = Math.ceil(points.reduce((most, point) => Math.max(most, decade(point[1])), 1));
  const [least, most] = [ticks[0][0], ticks.at(-1)[0]];
  const x = (value) => left + 14 + (width - left - 40) * (value - least) / (most - least || 1);
  const y = (power) => 10 + (height - bottom - 16) * (top - power) / (top - lowest);
  const powers = Array.from({ length: top - lowest + 1 }, (_, index) => lowest + index);
  const bound = (power) => (power === lowest ? "≤" : power === highest ? "≥" : "");
  return make("figure", {},
    make("figcaption", {}, caption),
    make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption },
      powers.flatMap((power) => [
        make("line", { x1: left, x2: width, y1: y(power), y2: y(power) }),
        make("text", { x: left - 4, y: y(power) + 4, "text-anchor": "end" },
          bound(power) + (power > 3 ? `1e${power}` : 10 ** power)),
      ]),
      ticks.map(([at, text]) => make("text", { x: x(at), y: height - 4, "text-anchor": "middle" }, text)),
      points.map(([at, error, label, over]) =>
        make("circle", { cx: x(at), cy: y(decade(error)), r: 3, class: over ? "over" : "" },
          make("title", {}, `${label}: ${error ?? "not finite"}`)))));
}

function domainPlot(cases) {
  const worst = new Map();
  for (const each of cases) {
    for (const [edge, error] of each.profile) {
      const value = error ?? Infinity;
      if (value >= (worst.get(edge)?.[0] ?? 0)) worst.set(edge, [value, value > each.checks.values?.[1]]);
    }
  }
  const edges = [...worst.keys()].sort((a, b) => a - b);
  const name = (edge) => (Math.abs(Math.log10(Math.abs(edge))) < 3 ? `${+edge.toPrecision(2)}` : edge.toExponential(0));
  const ticks = [0, 1, 2, 3, 4, 5, 6].map((k) => Math.round(k * (edges.length - 1) / 6)).map((i) => [i, name(edges[i] ?? 0)]);
  const points = edges.map((edge, i) => [i, worst.get(edge)[0], `from ${name(edge)}`, worst.get(edge)[1]]);
  return edges.length > 1 ? [plot("Worst error in ULP, over the argument", points, ticks)] : [];
}

function sizePlots(cases) {
  const sizeOf = ({ params }) => Math.max(0, ...`${params.n ?? ""}x${params.shape ?? ""}`.split("x").map(Number));
  const points = cases.filter((each) => sizeOf(each) > 0).flatMap((each) =>
    Object.entries(each.checks).filter(([, [, tolerance]]) => tolerance > 0).map(([check, [error, tolerance]]) =>
      ({ check, point: [Math.log2(sizeOf(each)), error, each.id, !(error !== null && error <= tolerance)] })));
  return [...groupBy(points, "check")].flatMap(([check, group]) => {
    const sizes = [...new Set(group.map(({ point }) => point[0]))].sort((a, b) => a - b);
    const [least, most] = [Math.floor(sizes[0]), Math.ceil(sizes.at(-1))];
    const step = Math.ceil((most - least) / 7) || 1;
    const ticks = Array.from({ length: Math.ceil((most - least) / step) + 1 }, (_, k) => least + k * step);
    const caption = `Error of “${check}”, against size`;
    return sizes.length > 2 ? [plot(caption, group.map(({ point }) => point), ticks.map((t) => [t, `${2 ** t}`]))] : [];
  });
}

function openCell(title, cases) {
  const waiting = cases.toSorted((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status));
  const more = make("button", {}, "More cases");
  more.onclick = () => {
    more.before(...waiting.splice(0, CASES_A_PAGE).map(caseDetails));
    more.hidden = !waiting.length;
  };
  const plots = domainPlot(cases);
  dialog.lastElementChild.replaceChildren(
    make("h2", {}, title), make("div", { class: "plots" }, plots.length ? plots : sizePlots(cases)), more);
  more.onclick();
  dialog.querySelector("details").open = true;
  dialog.showModal();
}

data.runs.forEach((run, index) => filters.elements.device.append(new Option(run.title, index)));
for (const key of ["suite", "variant", "status"]) {
  filters.elements[key].append(...[...groupBy(results, key).keys()].sort().map((value) => new Option(value)));
}
document.getElementById("legend").append(...[...groupBy(results, "status").keys()].map((status) => chip(status, status)));
let pending;
filters.oninput = () => {
  clearTimeout(pending);
  pending = setTimeout(showMatrix, 120);
};
filters.onsubmit = (event) => event.preventDefault();
showMatrix();
