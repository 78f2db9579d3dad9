// Draws each Vega-Lite chart for the width that it has, so that its text never shrinks.
(() => {
  const [DESIGNED, WIDEST, MENU] = [860, 780, 38]; // pixels; at its widest, a chart still fits a printed page
  const NARROWEST_WITH_LABELS = 620;

  function draw(chart) {
    const source = chart.closest("figure").querySelector("script").textContent;
    const room = chart.parentElement.clientWidth;
    const hasMenu = room >= WIDEST + MENU;
    // Boxes have their text cut to fit the full width, and bars need room for their labels.
    const narrowest = source.includes('"needs_full_width"') ? WIDEST : source.includes('"labelLimit":380') ? NARROWEST_WITH_LABELS : 0;
    const width = Math.min(Math.max(room, narrowest), WIDEST);
    if (Number(chart.dataset.width) === width) return;
    chart.dataset.width = width;
    const { data, ...spec } = JSON.parse(source);
    const fitted = JSON.parse(JSON.stringify(spec), (key, value) => {
      if (key === "labelLimit") return Math.min(value, value === 380 ? 0.4 * width : 0.8 * width);
      if (key === "columns") return Math.max(Math.floor((value * width) / DESIGNED), 1);
      return key === "tickCount" && width < 500 ? 4 : value;
    });
    // `ast` has Vega interpret its expressions, as the page's policy forbids eval.
    const actions = hasMenu && { export: true, source: false, compiled: false, editor: false };
    const options = { renderer: "svg", ast: true, actions };
    window.vegaEmbed(chart, { ...fitted, data, width, title: undefined }, options).catch((error) => {
      chart.textContent = `This chart could not be drawn: ${error}`;
      console.error(error);
    });
  }

  const drawAll = () => document.querySelectorAll(".chart").forEach(draw);
  let waiting;
  addEventListener("resize", () => {
    clearTimeout(waiting);
    waiting = setTimeout(drawAll, 200);
  });
  drawAll();
})();
