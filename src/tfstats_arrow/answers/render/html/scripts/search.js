// The search box, and the tree of scopes.
(async () => {
  const { element, unpack, duration, size, share, count, hintAtScrolling, makeSortable } = window.tfstats;
  const index = document.getElementById("index");
  if (!index) return;
  const { lists, devices } = await unpack(index.dataset.index);
  const MOST_RESULTS = 25;
  const FULL_NAME = "full_name"; // a column that is searched, but is too long for anything but a tooltip
  const [FIRST_BRANCHES, FURTHER_BRANCHES] = [8, 40];

  // The unit that ends a column's name decides how it is shown.
  const UNITS = { ns: duration, bytes: size, share };
  const unitOf = (column) => UNITS[column.split("_").at(-1)];
  function shown(column, value) {
    if (typeof value !== "number") return value ?? "-";
    const sign = column.startsWith("change") && value > 0 ? "+" : "";
    return sign + (unitOf(column) ?? count)(value);
  }

  function resultsOf({ title, columns }, found) {
    const rows = found.slice(0, MOST_RESULTS);
    const full = columns.indexOf(FULL_NAME);
    const used = [...columns.keys()].filter((at) => at !== full && rows.some((row) => row[at] !== null));
    const look = (at) => {
      if (rows.some((row) => typeof row[at] === "number")) return "number";
      return rows.some((row) => row[at]?.length > 24) ? "long" : "words";
    };
    const heading = (at) => (unitOf(columns[at]) ? columns[at].replace(/_(ns|bytes)$/, "") : columns[at]);
    const cell = (row, at) => {
      const value = typeof row[at] === "number" ? { "data-value": row[at] } : {};
      return element("td", { class: look(at), ...value }, shown(columns[at], row[at]));
    };
    const head = element("tr", {}, ...used.map((at) => element("th", { class: look(at) }, heading(at).replaceAll("_", " "))));
    const body = rows.map((row) => element("tr", row[full] ? { title: row[full] } : {}, ...used.map((at) => cell(row, at))));
    const table = element("table", {}, element("thead", {}, head), element("tbody", {}, ...body));
    makeSortable(table);
    const note = found.length > rows.length ? `The first ${rows.length} of ${count(found.length)}. Type more to narrow it.` : "";
    const box = element("div", { class: "scrolls" }, table);
    const figure = element("figure", {}, element("figcaption", {}, element("b", {}, title), note), box);
    hintAtScrolling(box);
    return figure;
  }

  const input = index.querySelector("input");
  const texts = lists.map(({ rows }) => rows.map((row) => row.filter((v) => typeof v === "string").join(" ").toLowerCase()));
  function search() {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = lists.map(({ rows }, at) => rows.filter((_, row) => words.every((word) => texts[at][row].includes(word))));
    const figures = lists.flatMap((list, at) => (matches[at].length ? [resultsOf(list, matches[at])] : []));
    const results = figures.length ? figures : [element("p", { class: "note" }, "Nothing has all of these words.")];
    index.querySelector(".results").replaceChildren(...(words.length ? results : []));
  }
  input.addEventListener("input", search);
  search();

  // A branch holds the nodes whose names begin with its parts. It is filled in when it is first opened.
  function branch(label, ns, deviceNs, nodes, depth) {
    const figures = [duration(ns), deviceNs ? share(ns / deviceNs) : "-"].map((text) => element("span", { class: "number" }, text));
    const cells = [element("span", {}, label), ...figures];
    if (!nodes.some(({ parts }) => parts.length > depth)) return element("div", { class: "leaf" }, ...cells);
    const details = element("details", {}, element("summary", {}, ...cells));
    details.addEventListener("toggle", () => details.append(...branchesOf(nodes, ns, deviceNs, depth)), { once: true });
    return details;
  }

  function branchesOf(nodes, ns, deviceNs, depth, skipped = 0) {
    const groups = new Map();
    for (const node of nodes) {
      const part = node.parts[depth] ?? "(itself)";
      if (!groups.has(part)) groups.set(part, { part, ns: 0, nodes: [] });
      groups.get(part).ns += node.ns;
      groups.get(part).nodes.push(node);
    }
    const all = [...groups.values()].sort((a, b) => b.ns - a.ns);
    const listed = all.slice(skipped, skipped + (skipped ? FURTHER_BRANCHES : FIRST_BRANCHES));
    const made = listed.map((group) => branch(group.part, group.ns, deviceNs, group.nodes, depth + 1));
    const restNs = ns - listed.reduce((sum, group) => sum + group.ns, 0);
    const more = all.length - skipped - listed.length;
    if (more) {
      const rest = element("details", {}, element("summary", {}, ...branch(`(${count(more)} more)`, restNs, deviceNs, [], 0).children));
      rest.addEventListener("toggle", () => rest.append(...branchesOf(nodes, restNs, deviceNs, depth, skipped + listed.length)), { once: true });
      made.push(rest);
    } else if (restNs > 0) {
      made.push(branch("(nodes that this page leaves out)", restNs, deviceNs, [], 0));
    }
    return made;
  }

  const tree = index.querySelector(".tree");
  const listed = lists.find(({ title }) => title === "Nodes");
  for (const { label, ns, rows } of devices) {
    const [name, time] = ["name", "total_ns"].map((column) => listed.columns.indexOf(column));
    const nodes = rows.map((row) => ({ parts: listed.rows[row][name].split("/"), ns: listed.rows[row][time] ?? 0 }));
    tree.append(branch(label, ns, ns, nodes, 0));
    tree.hidden = false;
  }
  if (devices.length === 1) tree.lastElementChild.open = true;
  index.classList.add("ready");
})();
