// The address, the selector of runs, folding, the copy buttons and the window's width.
(() => {
  const { placeOf, go, onWidth, revealers, searchFor } = window.tfstats;
  const selector = document.querySelector("nav select");
  const folder = document.querySelector(".fold");
  const sections = [...document.querySelectorAll("section > details")];

  function showRun(run) {
    selector.selectedIndex = selector.options[run] ? run : 0;
    for (const part of document.querySelectorAll("[data-run]")) part.hidden = Number(part.dataset.run) !== selector.selectedIndex;
  }

  // Shows the place that the address names.
  async function follow(scrolls = true) {
    const place = placeOf(location.hash);
    const part = document.getElementById(place.at);
    document.querySelector(".target")?.classList.remove("target");
    searchFor(place.q);
    if (place.at !== "search") showRun(part?.dataset.run ?? place.run ?? 0);
    if (!part) return;
    const section = part.closest("section").querySelector(":scope > details");
    if (section) section.open = true;
    const target = (await revealers.get(part)?.(place)) ?? part;
    if (target.matches("tr, .curve, .finding")) target.classList.add("target");
    if (!scrolls) return;
    // Charts above it are drawn as their section opens, and push it down.
    await Promise.all([...document.querySelectorAll(".chart")].filter((chart) => chart.checkVisibility()).map(drawn));
    target.scrollIntoView({ block: target.matches("tr") ? "center" : "start" });
  }

  function drawn(chart) {
    return new Promise((resolve) => (chart.isTried ? resolve() : chart.addEventListener("drawn", resolve, { once: true })));
  }

  // Inside a notebook's frame, a link that the browser follows would load the notebook.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#at=']");
    if (!link || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const hash = link.getAttribute("href");
    const keepsRun = selector.selectedIndex > 0 && !document.getElementById(placeOf(hash).at)?.dataset.run;
    go(keepsRun ? `${hash}&run=${selector.selectedIndex}` : hash);
    follow();
  });
  // Back returns to where the reader had scrolled to, which the browser remembers.
  addEventListener("popstate", ({ state }) => follow(!state));
  selector.addEventListener("change", () => (go(`#run=${selector.selectedIndex}`), follow()));

  folder.addEventListener("click", () => {
    const opens = sections.some((section) => !section.open);
    for (const section of sections) section.open = opens;
  });
  for (const section of sections) {
    section.addEventListener("toggle", () => (folder.textContent = sections.every(({ open }) => open) ? "Fold all" : "Open all"));
  }

  for (const button of document.querySelectorAll(".copy")) {
    button.addEventListener("click", () => {
      // Unlike the clipboard's own interface, this also works in a frame and on a page that is served without TLS.
      getSelection().selectAllChildren(button.nextElementSibling);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    });
  }

  // The timeline is as wide as the window. Unlike 100vw, this leaves out the scroll bar.
  const root = document.documentElement;
  onWidth(root, () => root.style.setProperty("--window", `${root.clientWidth}px`));
  follow();
})();
