
// The address after `#` says what is shown: `f` a function, `tab` its part, `q` the search.

const PAGE_ROWS = 300;
const SIDES = [["before", "Before"], ["after", "After"]];
const byId = id => document.getElementById(id);
const data = id => JSON.parse(byId(id).textContent);
const summary = data("summary");
const functions = new Map(summary.functions.map((entry, number) => [entry.name, { ...entry, number }]));
const place = () => new URLSearchParams(location.hash.slice(1));
const count = number => number.toLocaleString("en");

// Strings among the children become text, so no name is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) node.append(child);
  return node;
}
const quiet = (tag, text) => element(tag, { className: "quiet" }, text);
const numberCell = (tag, text) => element(tag, { className: "number" }, text);

function link(name, tab, isCurrent, ...children) {
  const href = `#${new URLSearchParams({ f: name, tab })}`;
  return element("a", { href, ariaCurrent: isCurrent ? "page" : null }, ...children);
}

// Fills `parent` with a row for each item, a page at a time.
function paged(parent, items, row) {
  for (const item of items.slice(0, PAGE_ROWS)) parent.append(row(item));
  const rest = items.slice(PAGE_ROWS);
  if (rest.length) {
    const onclick = ({ target }) => { target.remove(); paged(parent, rest, row); };
    parent.append(element("button", { onclick }, `Show more (${count(rest.length)} left)`));
  }
  return parent;
}

const sizes = ({ before, after }) => `${before === null ? "new" : count(before)} → ${after === null ? "gone" : count(after)}`;

function showList() {
  const query = byId("search").value.trim().toLowerCase();
  const change = entry => Math.abs(entry.after - entry.before);
  const order = {
    size: (a, b) => Math.max(b.before, b.after) - Math.max(a.before, a.after),
    change: (a, b) => change(b) - change(a),
    name: (a, b) => a.name.localeCompare(b.name, "en"),
  }[byId("order").value];
  const matches = [...functions.values()].filter(entry => `${entry.name} ${entry.link ?? ""}`.toLowerCase().includes(query));
  byId("matches").textContent = `${count(matches.length)} of ${count(functions.size)} functions; sizes in instructions`;
  byId("list").replaceChildren();
  const [current, tab] = [place().get("f"), place().get("tab") ?? "code"];
  paged(byId("list"), matches.sort(order), entry => link(entry.name, tab, entry.name === current,
    element("span", { title: entry.link ?? entry.name }, entry.name), quiet("span", sizes(entry))));
}

function overview() {
  const { passes, size, title } = summary;
  const total = passes.reduce((sum, pass) => sum + pass.ms, 0), slowest = Math.max(...passes.map(pass => pass.ms));
  const defined = side => count(summary.functions.filter(entry => entry[side] !== null).length);
  const rows = passes.map((pass, step) => {
    const growth = pass.size - (passes[step - 1]?.size ?? size);
    const counters = pass.counters.filter(([, number]) => number).map(([name, number]) => `${name}: ${count(number)}`);
    return element("tr", {}, element("td", {}, pass.name), numberCell("td", pass.ms.toFixed(1)),
      element("td", {}, element("div", { className: "bar" }, element("div", { style: `width: ${100 * pass.ms / slowest}%` }))),
      numberCell("td", pass.changed ? count(pass.changed) : ""),
      numberCell("td", growth ? `${growth > 0 ? "+" : "−"}${count(Math.abs(growth))}` : ""),
      quiet("td", counters.join(" · ")));
  });
  const head = element("tr", {}, element("th", {}, "Pass"), numberCell("th", "ms"), element("th", {}),
    numberCell("th", "Definitions changed"), numberCell("th", "Instructions"), element("th", {}, "Counters"));
  return [
    element("h1", {}, title),
    element("p", {}, `${count(size)} → ${count(passes.at(-1)?.size ?? size)} instructions, ` +
      `${defined("before")} → ${defined("after")} functions, ${total.toFixed(1)} ms in passes`),
    element("h2", {}, "Passes"),
    passes.length ? element("table", {}, head, rows) : quiet("p", "No pass ran. Give -O or --passes."),
  ];
}

// One side's code, with the lines marked that the other side lacks. Values keep their numbers.
function listing(code, other, mark) {
  const others = new Set(other?.split("\n")), runs = [];
  for (const line of code.split("\n")) {
    const className = other !== undefined && !others.has(line) ? mark : "";
    if (runs.at(-1)?.className !== className) runs.push({ className, text: "" });
    runs.at(-1).text += `${line}\n`;
  }
  return element("div", { className: "listing", tabIndex: 0 }, runs.map(({ className, text }) => element("pre", { className }, text)));
}

function names(list) {
  const row = ([name, isIndirect]) => element("li", {},
    functions.has(name) ? link(name, "calls", false, name) : name, isIndirect ? quiet("span", " through a pointer") : "");
  return list.length ? paged(element("ul", { className: "names" }), list, row) : quiet("p", "None.");
}

function drawing({ count: total, nodes }) {
  if (!total) return quiet("p", "It has no pointers.");
  const note = total > nodes.length ? quiet("p", `${nodes.length} of ${count(total)} nodes; --print=td-dsa shows all.`) : "";
  return element("div", {}, note, element("div", { className: "drawing", tabIndex: 0 }, drawGraph(nodes)));
}

// A part for each of before and after.
function bothSides(details, className, show) {
  const absent = { before: "A pass made this function.", after: "The passes removed this function." };
  return element("div", { className }, SIDES.map(([side, title]) =>
    element("section", {}, element("h2", {}, title), details[side] ? show(details[side], side) : quiet("p", absent[side]))));
}

const TABS = {
  code: ["Code", details => bothSides(details, "sides", ({ code }, side) =>
    side === "before" ? listing(code, details.after?.code, "removed") : listing(code, details.before?.code, "added"))],
  remarks: ["Remarks", ({ remarks }) => !remarks.length ? quiet("p", "No pass had anything to say.") :
    paged(element("table", {}), remarks, remark => element("tr", {}, element("td", {}, remark.pass),
      remark.applied ? element("td", {}, "applied") : quiet("td", "missed"), quiet("td", remark.place ?? ""), element("td", {}, remark.message)))],
  calls: ["Callers and callees", details => bothSides(details, "sides", ({ callers, callees, callsUnknown }) => [
    quiet("h2", "Called by"), names(callers), quiet("h2", "Calls"), names(callees),
    callsUnknown ? quiet("p", "It may also call unknown code through a pointer.") : ""])],
  graph: ["DS graph", details => bothSides(details, "", ({ graph }) => drawing(graph))],
};

function functionView(entry, tab) {
  const details = data(`function-${entry.number}`);
  const passes = [...new Set(entry.steps.map(step => summary.passes[step].name))];
  const label = key => TABS[key][0] + (key === "remarks" ? ` (${count(details.remarks.length)})` : "");
  return [
    element("h1", {}, entry.name),
    entry.link ? quiet("p", entry.link) : "",
    quiet("p", `${sizes(entry)} instructions; ${passes.length ? `changed by ${passes.join(", ")}` : "unchanged"}`),
    element("div", { className: "tabs" }, Object.keys(TABS).map(key => link(entry.name, key, key === tab, label(key)))),
    TABS[tab][1](details),
  ];
}

function show() {
  const entry = functions.get(place().get("f")), tab = place().get("tab"), scroll = byId("list").scrollTop;
  byId("main").replaceChildren(...(entry ? functionView(entry, Object.hasOwn(TABS, tab) ? tab : "code") : overview()));
  byId("main").scrollTop = 0;
  document.title = `${entry?.name ?? summary.title} · clipo report`;
  showList();
  byId("list").scrollTop = scroll;
}

byId("search").value = place().get("q") ?? "";
byId("search").oninput = byId("order").onchange = showList;
byId("search").onkeydown = ({ key }) => { if (key === "Enter") byId("list").querySelector("a")?.click(); };
document.onkeydown = event => {
  if (event.key === "/" && event.target !== byId("search")) { event.preventDefault(); byId("search").select(); }
};
window.onhashchange = show;
show();
