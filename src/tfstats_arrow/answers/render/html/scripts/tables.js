// A table expands, and sorts by any column. Its data is made in render/html/parts.py.
(() => {
  const { element, unpack, count, onWidth, revealers } = window.tfstats;
  const collator = new Intl.Collator("en", { numeric: true });
  const textOf = (cell) => cell.text ?? cell;

  // Returns the rows in order. Those without a value come last either way.
  function sorted({ columns, rows }, { column, sign }, isWhole) {
    const isNumber = columns[column].look === "number";
    const key = (row) => (isNumber ? Number(row[column].value) : textOf(row[column]));
    const lacks = (row) => (isNumber ? Number.isNaN(key(row)) : key(row) === "-");
    // Of a long table, the page holds the rows that are first in the plain order of texts.
    const compare = isWhole && !isNumber ? collator.compare : (a, b) => (a > b) - (a < b);
    const known = rows.filter((row) => !lacks(row)).sort((a, b) => sign * compare(key(a), key(b)));
    return [...known, ...rows.filter(lacks)];
  }

  // A table that is too wide becomes a card for each row, so that a name and its figures are seen together.
  function fit(table) {
    const headings = [...table.tHead.rows[0].cells];
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.heading = headings[cell.cellIndex].textContent;
      cell.classList.toggle("blank", ["", "-"].includes(cell.textContent));
    }
    table.classList.remove("cards");
    table.classList.toggle("cards", table.offsetWidth > table.parentElement.clientWidth + 1);
  }

  // Makes a figure's table live. `load` gives its data, which is needed only once the reader asks for something.
  function enliven(figure, load, numHidden) {
    const table = figure.querySelector("table");
    const button = element("button", { type: "button", class: "expand", "aria-expanded": "false" }, "Show more");
    const leftOut = element("span", { class: "note left-out" });
    const state = { isOpen: false, order: null };

    function tell(more) {
      button.ariaExpanded = state.isOpen;
      button.textContent = state.isOpen ? "Show fewer" : "Show more";
      leftOut.textContent = more > 0 ? `${count(more)} more ${more === 1 ? "row is" : "rows are"} not shown.` : "";
    }

    function sortButtons(columns) {
      return columns.map(({ heading, look }, column) => {
        const sorter = element("button", { type: "button", title: "Sort" }, heading);
        const way = state.order?.column === column ? { 1: "ascending", "-1": "descending" }[state.order.sign] : undefined;
        sorter.addEventListener("click", () => sortBy(heading));
        return element("th", { class: look, "aria-sort": way }, sorter);
      });
    }

    async function sortBy(heading) {
      const { columns } = await load();
      const column = columns.findIndex((each) => each.heading === heading);
      const first = columns[column].look === "number" && heading !== "rank" ? -1 : 1;
      state.order = { column, sign: state.order?.column === column ? -state.order.sign : first };
      await draw();
      table.tHead.querySelectorAll("button")[column].focus({ preventScroll: true });
    }

    async function draw(wanted) {
      const data = await load();
      const shown = state.isOpen ? data.reach : data.limit;
      const rows = (state.order ? sorted(data, state.order, data.count === data.rows.length) : data.rows).slice(0, shown);
      // A row that a link leads to can lie beyond those.
      if (wanted >= rows.length && data.rows[wanted]) rows.push(data.rows[wanted]);
      const cellOf = (cell, column) => element("td", { class: data.columns[column].look, title: cell.whole }, textOf(cell));
      const rowOf = (row) => element("tr", {}, ...row.map(cellOf));
      const rest = state.order || rows.length > shown ? [] : (data.rests?.[shown] ?? []);
      table.replaceChildren(
        element("thead", {}, element("tr", {}, ...sortButtons(data.columns))),
        element("tbody", {}, ...rows.map(rowOf)),
        element("tfoot", {}, ...(rest.length ? [rowOf(rest)] : [])),
      );
      tell(rest.length ? 0 : data.count - rows.length);
      fit(table);
    }

    async function reveal(place) {
      if (place.row === undefined) return undefined;
      const data = await load();
      const row = Number(place.row);
      Object.assign(state, { isOpen: state.isOpen || row >= data.limit, order: null });
      await draw(row);
      const { rows } = table.tBodies[0];
      return rows[Math.min(row, rows.length - 1)];
    }

    for (const heading of table.querySelectorAll("th")) {
      const sorter = element("button", { type: "button", title: "Sort" }, ...heading.childNodes);
      sorter.addEventListener("click", () => sortBy(sorter.textContent));
      heading.append(sorter);
    }
    button.addEventListener("click", () => ((state.isOpen = !state.isOpen), draw()));
    if (numHidden > 0) figure.append(element("div", { class: "controls" }, button, leftOut));
    tell(table.tFoot?.rows.length ? 0 : numHidden);
    return { draw, reveal };
  }

  for (const figure of document.querySelectorAll("figure.table")) {
    const { reveal } = enliven(figure, () => unpack(figure.dataset.table), Number(figure.dataset.more));
    revealers.set(figure.parentElement, reveal);
    onWidth(figure, () => fit(figure.querySelector("table")));
  }
  Object.assign(window.tfstats, { enliven, textOf });
})();
