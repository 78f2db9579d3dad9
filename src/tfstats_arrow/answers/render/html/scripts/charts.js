// Draws each Vega-Lite chart for the width that it has, so that its text never shrinks.
(() => {
  const { element, unpack, onWidth } = window.tfstats;
  const [DESIGNED, WIDEST, NARROW, MENU] = [860, 780, 600, 38]; // pixels; at its widest, a chart still fits a printed page

  // On a phone, the name of each bar goes above it.
  function fitted({ data, ...spec }, width) {
    const above = { labelAlign: "left", labelBaseline: "bottom", labelPadding: 0, labelOffset: -9, labelLimit: width - 12 };
    let hasBars = false;
    const copy = JSON.parse(JSON.stringify(spec), (key, value) => {
      if (key === "y" && value.field === "label") {
        hasBars = true;
        return { ...value, axis: { ...value.axis, ...(width < NARROW ? above : { labelLimit: 0.45 * width }) } };
      }
      if (key === "labelLimit") return Math.min(value, 0.8 * width);
      if (key === "columns") return Math.max(Math.floor((value * width) / DESIGNED), 1);
      return key === "tickCount" && width < NARROW ? 4 : value;
    });
    return { ...copy, data, width, height: spec.height * (hasBars && width < NARROW ? 1.7 : 1), title: undefined };
  }

  // Vega keeps each text's item on its element.
  function showWholeNamesOnHover(chart, wholes) {
    for (const text of chart.querySelectorAll("text")) {
      const label = Reflect.get(text, "__data__")?.text;
      const whole = Object.hasOwn(wholes, label) ? wholes[label] : label;
      if (typeof whole === "string" && whole.trim() !== text.textContent.trim()) text.append(element("title", {}, whole));
    }
  }

  // Returns Vega's view. `adjust` can change the chart's spec first.
  async function drawChart(chart, adjust = (spec) => spec) {
    const { spec, wholes } = await unpack(chart.dataset.chart);
    const room = chart.parentElement.clientWidth;
    const actions = room >= WIDEST + MENU && { export: true, source: false, compiled: false, editor: false };
    try {
      chart.drawn?.finalize();
      // `ast` has Vega interpret its expressions, as the page's policy forbids eval.
      chart.drawn = await window.vegaEmbed(chart, adjust(fitted(spec, Math.min(room, WIDEST))), { renderer: "svg", ast: true, actions });
      showWholeNamesOnHover(chart, wholes);
    } catch (error) {
      chart.textContent = `This chart could not be drawn: ${error}`;
      console.error(error);
    }
    chart.isTried = true;
    chart.dispatchEvent(new Event("drawn"));
    return chart.drawn?.view;
  }

  for (const chart of document.querySelectorAll("figure:not(.curve) > .chart")) onWidth(chart.parentElement, () => drawChart(chart));
  window.tfstats.drawChart = drawChart;
})();
