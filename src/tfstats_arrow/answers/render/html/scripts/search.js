// The search box. It finds rows of the lists that pages/search.py makes, and anything else that the page holds.
(() => {
  const { element, unpack, count, addressOf, remember, enliven, textOf } = window.tfstats;
  const [FIRST_RESULTS, MOST_RESULTS] = [8, 200];
  const input = document.querySelector("nav input");
  const panel = document.querySelector(".results");
  const runs = [...document.querySelectorAll("nav option")];

  const textsOf = (rows) => rows.map((row) => row.map((cell) => (cell.value === undefined ? `${textOf(cell)} ${cell.whole ?? ""}` : "")).join(" ").toLowerCase());
  const firstSentence = (node) => node.textContent.split(". ")[0];
  const withTexts = (data) => ({ ...data, texts: textsOf(data.rows) });

  // What can be found outside the lists. Each has its texts, and gives the place of one of them.
  async function elsewhere() {
    const found = [];
    for (const part of document.querySelectorAll(".part[id], .finding")) {
      const run = runs.length > 1 && part.dataset.run ? ` in ${runs[part.dataset.run].text}` : "";
      const label = (node) => firstSentence(node.querySelector("b, p")) + run;
      const prose = (node) => [...node.querySelectorAll("figcaption, li, p:not(.hint, .links)")].map((each) => each.textContent).join(" ").toLowerCase();
      const [table, curves] = [part.querySelector("[data-table]"), [...part.querySelectorAll(".curve")]];
      curves.forEach((figure, curve) => found.push({ label: `The curve of ${label(figure)}`, texts: [prose(figure)], place: () => ({ at: part.id, curve }) }));
      if (curves.length) continue;
      const title = part.matches(".finding") ? `Finding: ${firstSentence(part.querySelector("p"))}` : label(part);
      const texts = textsOf(table ? (await unpack(table.dataset.table)).rows : []);
      // A word of a table's title narrows the search of its rows, as in "trial_13 restart".
      const narrowing = table ? label(part).toLowerCase() : "";
      found.push({ label: title, narrowing, texts: [...texts, prose(part)], place: (row) => (row < texts.length ? { at: part.id, row } : { at: part.id }) });
    }
    return found;
  }

  let everything;
  const load = async () => ({ lists: panel.dataset.index ? (await unpack(panel.dataset.index)).lists.map(withTexts) : [], others: await elsewhere() });

  function listed({ title, columns }, rows) {
    const used = [...columns.keys()].filter((column) => rows.some((row) => row[column] !== "-"));
    const narrowed = (row) => used.map((column) => row[column]);
    const data = { columns: narrowed(columns), rows: rows.map(narrowed), count: rows.length, limit: FIRST_RESULTS, reach: MOST_RESULTS };
    const figure = element("figure", {}, element("figcaption", {}, element("b", {}, title)), element("table"));
    return { figure, ...enliven(figure, async () => data, rows.length - FIRST_RESULTS) };
  }

  async function search() {
    const typed = input.value;
    const { lists, others } = await (everything ??= load());
    if (typed !== input.value) return;
    const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (text) => words.every((word) => text.includes(word));
    const tables = lists.flatMap((list) => {
      const rows = list.rows.filter((_, row) => matches(list.texts[row]));
      return words.length && rows.length ? [listed(list, rows)] : [];
    });
    const links = others.flatMap(({ label, narrowing = "", texts, place }) => {
      const fits = (text) => words.some((word) => text.includes(word)) && matches(`${text} ${narrowing}`);
      const more = texts.filter(fits).length;
      const link = element("a", { href: addressOf(place(texts.findIndex(fits))) }, label);
      return more ? [element("li", {}, link, more > 1 ? ` (${count(more)})` : "")] : [];
    });
    const onPage = element("figure", {}, element("figcaption", {}, element("b", {}, "On this page")), element("ul", {}, ...links));
    const figures = [...tables.map(({ figure }) => figure), ...(links.length ? [onPage] : [])];
    panel.firstChild.replaceChildren(...(figures.length ? figures : [element("p", {}, "Nothing has all of these words.")]));
    panel.hidden = !words.length;
    await Promise.all(tables.map(({ draw }) => draw()));
  }

  input.addEventListener("input", () => (search(), remember(input.value ? { at: "search", q: input.value } : { at: "search" })));
  input.addEventListener("focus", () => input.value && search());
  addEventListener("pointerdown", ({ target }) => (panel.hidden ||= !target.closest("nav")));
  addEventListener("keydown", (event) => {
    panel.hidden ||= event.key === "Escape";
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    input.select();
  });
  window.tfstats.searchFor = (words) => {
    panel.hidden = true;
    if (words) input.value = words;
    return words && search();
  };
})();
