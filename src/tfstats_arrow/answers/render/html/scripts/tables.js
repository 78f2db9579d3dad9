// A table expands to all its rows, and sorts by any column.
window.tfstats.makeSortable = (() => {
  const { element } = window.tfstats;
  const collator = new Intl.Collator("en", { numeric: true });

  function compare(one, other) {
    const [a, b] = [one, other].map((cell) => Number(cell.dataset.value ?? -Infinity));
    return Math.sign(a - b) || collator.compare(one.textContent, other.textContent);
  }

  function makeSortable(table, beforeSorting) {
    const headings = [...table.tHead.rows[0].cells];
    headings.forEach((heading, column) => {
      const button = element("button", { type: "button", title: "Sort" }, ...heading.childNodes);
      heading.append(button);
      button.addEventListener("click", () => {
        beforeSorting?.();
        const usual = heading.classList.contains("number") ? "descending" : "ascending";
        const reverse = { descending: "ascending", ascending: "descending" };
        const order = heading.ariaSort ? reverse[heading.ariaSort] : usual;
        for (const each of headings) each.ariaSort = each === heading ? order : null;
        const sign = order === "ascending" ? 1 : -1;
        const rows = [...table.tBodies[0].rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column]));
        table.tBodies[0].append(...rows);
      });
    });
  }

  for (const table of document.querySelectorAll("main table")) {
    const rows = [...table.tBodies[0].rows];
    const further = rows.filter((row) => row.hidden);
    const label = `Show ${further.length} more`;
    const button = element("button", { type: "button", class: "expand", "aria-expanded": "false" }, label);
    const expand = (isOpen) => {
      button.ariaExpanded = isOpen;
      button.textContent = isOpen ? "Show fewer" : label;
      for (const row of further) row.hidden = !isOpen;
      // The first row of the foot has the rest of the short list, and the second that of the long one.
      [...table.tFoot.rows].forEach((row, index) => (row.hidden = isOpen === (index === 0)));
      if (!isOpen) table.tBodies[0].append(...rows);
      if (!isOpen) for (const heading of table.tHead.rows[0].cells) heading.ariaSort = null;
    };
    makeSortable(table, () => further.length && expand(true));
    if (further.length) {
      button.addEventListener("click", () => expand(button.ariaExpanded === "false"));
      table.closest("figure").append(button);
    }
  }
  return makeSortable;
})();
