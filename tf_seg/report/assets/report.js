// The report's sections, built from DATA.
"use strict";

const { result, classes, titles } = DATA;
const published = result.published ?? [];
const percent = (value) => (value == null ? "n/a" : value.toFixed(1));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const support = result.confusion.map(sum);
const note = (text) => element("p", { className: "note" }, text);
const section = (title, text, ...body) => element("section", {}, element("h2", {}, title), note(text), ...body);

function table(headings, rows, className = "") {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element("table", { className }, line("th", headings), ...rows.map((cells) => line("td", cells)));
}

function heading() {
  const facts = [
    `${grouped(sum(support))} points in ${grouped(DATA.cloudCount)} cloud${DATA.cloudCount > 1 ? "s" : ""}`,
    `${DATA.settings.recipe} recipe`,
    `${result.weights} epoch${result.chosen_on_test ? ", chosen on the test set" : ""}`,
    `${result.voting} voting${result.votes > 1 ? ` × ${result.votes}` : ""}`,
    `${grouped(result.parameters)} parameters`,
  ];
  return element("header", {}, element("h1", {}, DATA.title), note(facts.join(" · ")));
}

function figures() {
  const figure = ([key, title]) => div("figure", title, element("b", {}, percent(result[key]), element("small", {}, " %")));
  return div("figures", ...Object.entries(titles).map(figure));
}

function classTable() {
  const papers = published.filter(({ iou }) => Object.keys(iou).length);
  const rows = classes.map(({ name, iou, color }, i) => {
    const marks = papers.map((paper) => element("i", { style: `left:${paper.iou[name]}%`, title: paper.name }));
    const bar = div("bar", element("div", { style: `width:${iou ?? 0}%;background:${color}` }), ...marks);
    const recall = support[i] ? (100 * result.confusion[i][i]) / support[i] : null;
    const theirs = papers.map((paper) => percent(paper.iou[name]));
    return [element("span", {}, swatch(color), name), bar, percent(iou), ...theirs, percent(recall), grouped(support[i])];
  });
  const headings = ["class", "", "IoU", ...papers.map(({ name }) => `${name}'s paper`), "recall", "points"];
  return section("Classes", "A class that is absent from the truth stays out of the means.", table(headings, rows));
}

function confusion() {
  const cell = (count, i, j) => {
    const share = count / (support[i] || 1), strength = Math.sqrt(share);
    const style = `background:rgba(${i === j ? "37,99,205" : "222,60,60"},${0.03 + 0.97 * strength});color:${strength > 0.6 ? "white" : "inherit"}`;
    const title = `${grouped(count)} points of ${classes[i].name} labelled ${classes[j].name}`;
    return element("td", { style, title }, share >= 0.005 ? (100 * share).toFixed(0) : "");
  };
  const names = classes.map(({ name }) => element("th", {}, element("span", {}, name)));
  const rows = result.confusion.map((counts, i) =>
    element("tr", {}, element("th", {}, classes[i].name), ...counts.map((count, j) => cell(count, i, j))));
  const head = element("thead", {}, element("tr", {}, element("th"), ...names));
  const text = "Each row is a true class: the percent of its points that got each label.";
  return section("Confusion", text, element("table", { className: "confusion" }, head, ...rows));
}

function papers() {
  const keys = Object.keys(titles).filter((key) => published.some(({ scores }) => key in scores));
  const rows = [{ name: "this run", source: "", scores: result }, ...published].map(({ name, source, scores }) =>
    [name, ...keys.map((key) => percent(scores[key])), source]);
  const headings = ["model", ...keys.map((key) => titles[key]), "source"];
  return section("Published figures", "What the papers report on the same data.", table(headings, rows));
}

function cloudTable(title, text, clouds) {
  const rows = clouds.map(({ name, miou, oa, points }) => [name, percent(miou), percent(oa), grouped(points)]);
  return section(title, text, table(["name", "mIoU", "OA", "points"], rows, "clouds"));
}

function plot(node, title, curves) {
  const x = DATA.history.epoch, mode = x.length > 30 ? "lines" : "lines+markers";
  // Plotly reads tags in names, so they are handed over escaped.
  const traces = curves.map(({ name, key, line, ...more }) =>
    ({ x, y: DATA.history[key], name: element("span", {}, name).innerHTML, mode, line, marker: { size: 5 }, ...more }));
  const axis = { gridcolor: "#eef0f4", zeroline: false };
  const layout = {
    xaxis: { ...axis, title: { text: "epoch" }, dtick: x.length < 10 ? 1 : undefined },
    yaxis: { ...axis, title: { text: title }, rangemode: "tozero" },
    margin: { l: 50, r: 10, t: 10, b: 40 },
    font: { family: "system-ui, sans-serif", color: "#667085" },
    showlegend: true,
  };
  Plotly.newPlot(node, traces, layout, { displayModeBar: false, responsive: true });
}

function drawCurves([losses, scores]) {
  const keys = Object.keys(DATA.history).filter((key) => key.endsWith("loss"));
  plot(losses, "loss", keys.map((key) => ({ key, name: key.replaceAll("_", " ") })));
  plot(scores, "validation (%)", [
    { key: "val_miou", name: "mIoU", line: { color: "#1c2330", width: 3 } },
    { key: "val_oa", name: "OA", line: { color: "#1c2330", dash: "dot" } },
    ...classes.map(({ name, color }) => ({ key: `val_iou/${name}`, name, line: { color, width: 1.2 }, opacity: 0.8 })),
  ]);
}

function settings() {
  const lines = Object.entries(DATA.settings).map(([key, value]) => div("", `${key}: ${value}`));
  return element("section", {}, element("details", {}, element("summary", {}, "Settings"), div("settings", ...lines)));
}

const plots = DATA.history.epoch ? [div("plot"), div("plot")] : null;
const parts = [
  heading(),
  figures(),
  DATA.scenes.length && viewer(DATA.scenes),
  published.length && papers(),
  element("div", { className: "pair", style: classes.length > 13 ? "grid-template-columns:100%" : "" }, classTable(), confusion()),
  DATA.folds.length && cloudTable("Folds", "The scores above pool these folds' points; each has its own report.", DATA.folds),
  plots && section("Learning curves", "Validation scores are of crops, without voting.", div("pair", ...plots)),
  cloudTable("Worst clouds", "By mIoU over the classes that each cloud holds.", DATA.worst),
  settings(),
];
document.body.append(element("main", {}, ...parts.filter(Boolean)));
if (plots) drawCurves(plots);
