// The tree of scopes, which is made from the search's list of nodes.
document.querySelectorAll(".tree").forEach(async (tree) => {
  const { element, unpack, duration, count, textOf } = window.tfstats;
  const { lists, devices } = await unpack(document.querySelector(".results").dataset.index);
  const [FIRST_BRANCHES, FURTHER_BRANCHES] = [8, 40];

  // A branch holds the nodes whose names begin with its parts. It is filled in when it is first opened.
  function branch(label, ns, deviceNs, nodes, depth) {
    const share = deviceNs ? `${((100 * ns) / deviceNs).toFixed(1)}%` : "-";
    const cells = [element("span", {}, label), ...[duration(ns), share].map((text) => element("span", { class: "number" }, text))];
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

  const listed = lists.find(({ title }) => title === "Nodes");
  const [name, time] = ["name", "total"].map((heading) => listed.columns.findIndex((column) => column.heading === heading));
  for (const { label, ns, rows } of devices) {
    const cells = rows.map((row) => listed.rows[row]);
    const nodes = cells.map((row) => ({ parts: (row[name].whole ?? textOf(row[name])).split("/"), ns: Number(row[time]?.value ?? 0) }));
    tree.append(branch(label, ns, ns, nodes, 0));
  }
  if (devices.length === 1) tree.lastElementChild.open = true;
});
