// The logged curves: pickers for tags and runs, zoom, smoothing and a log scale. analyses/training/chart.py makes each chart.
document.querySelectorAll(".curves").forEach((curves) => {
  const { drawChart, remember, onWidth, onDragAcross, revealers } = window.tfstats;
  // These are most of the colours of blocks/figure.py. Its grey is too like that of the other runs.
  const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#24292f"];
  const OTHERS = "#d8dee4";
  const smoothing = curves.querySelector(".smoothing");
  const runs = [...curves.querySelectorAll(".runs label")].map((label) => ({ label, name: label.dataset.name, box: label.control }));
  const tags = [...curves.querySelectorAll(".picker label")];

  // The first runs own the colours, and lend them to others while they are not shown.
  function colourRuns() {
    const free = PALETTE.filter((_, owner) => !runs[owner]?.box.checked);
    runs.forEach((run, number) => (run.colour = run.box.checked ? (PALETTE[number] ?? free.shift()) : undefined));
    const THEMED = { "#24292f": "var(--ink)", [OTHERS]: "var(--faint)" };
    for (const { label, colour = OTHERS } of runs) label.querySelector("i").style.background = THEMED[colour] ?? colour;
  }

  // An exponential mean along each line, corrected for its start as in TensorBoard.
  function smoothed(rows, weight) {
    const sums = new Map();
    return rows.map((row) => {
      if (typeof row.y !== "number") return row;
      const [sum, mass] = sums.get(row.curve) ?? [0, 0];
      const next = [weight * sum + row.mean, weight * mass + 1];
      sums.set(row.curve, next);
      return { ...row, smooth: next[0] / next[1] };
    });
  }

  const extentOf = (values) => (values.length ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))] : [1, 2]);

  function adjusted(spec, { steps, log }) {
    const shown = runs.filter(({ box }) => box.checked);
    const colours = new Map(shown.map(({ name, colour }) => [name, colour]));
    const weight = Number(smoothing.value);
    // The runs with colours of their own are drawn last, on top.
    const chosen = spec.data.values.filter(({ run }) => colours.has(run));
    const rows = smoothed(chosen.toSorted((a, b) => Boolean(colours.get(a.run)) - Boolean(colours.get(b.run))), weight);
    const [line, dots] = spec.layer;
    if (!log.dataset.isSet) log.checked = line.encoding.y.scale.type === "log";

    log.disabled = !rows.some(({ y }) => y > 0);
    log.checked &&= !log.disabled;

    const isInView = ({ step, y }) => typeof y === "number" && (!log.checked || y > 0) && (!steps || (steps[0] <= step && step <= steps[1]));
    const inView = rows.filter(isInView);
    const blown = new Set(inView.filter((row) => row.is_off_scale).map(({ run }) => run));
    const isAlone = shown.length > 1 || runs.length > 1 ? inView.every(({ run }) => blown.has(run)) : Boolean(steps);
    const values = inView.filter((row) => isAlone || !row.is_off_scale).map(({ y }) => y);
    const scale = { type: log.checked ? "log" : "linear", domain: extentOf(values), nice: false, padding: 8 };
    line.encoding.y = dots.encoding.y = { ...line.encoding.y, title: null, scale };

    const range = shown.map(({ colour }) => colour ?? OTHERS);
    spec.encoding.color = { field: "run", type: "nominal", legend: null, scale: { domain: [...colours.keys()], range } };
    Object.assign(spec.encoding.x.scale, steps ? { domain: steps, padding: 0 } : { domain: extentOf(rows.map(({ step }) => step)) });
    if (weight) {
      spec.layer.push({ ...line, encoding: { ...line.encoding, y: { ...line.encoding.y, field: "smooth" } } });
      line.encoding.opacity = dots.encoding.opacity = { value: 0.15 };
    }
    // A log scale has no place for what is not above zero, so that is a gap in the line.
    const placed = (value) => (log.checked && !(value > 0) ? null : value);
    return { ...spec, data: { values: rows.map((row) => ({ ...row, y: placed(row.y), smooth: placed(row.smooth) })) } };
  }

  const figures = [...curves.querySelectorAll(".curve")].map((figure) => {
    const [chart, log, showAll] = [".chart", ".log", ".controls button"].map((selector) => figure.querySelector(selector));
    const state = { steps: null, log };
    const change = () => (draw(), rememberView());
    let view;
    let drawing = Promise.resolve();
    function draw() {
      showAll.hidden = !state.steps;
      // One drawing follows the other, so that the last choice is the one that stays.
      drawing = drawing.then(async () => figure.clientWidth && (view = await drawChart(chart, (spec) => adjusted(spec, state))));
      return drawing;
    }
    function zoom(...ends) {
      const left = chart.querySelector("svg").getBoundingClientRect().left + view.origin()[0] + view.padding().left;
      state.steps = ends.map((clientX) => view.scale("x").invert(clientX - left));
      change();
    }
    onDragAcross(chart, () => view, zoom);
    showAll.addEventListener("click", () => ((state.steps = null), change()));
    log.addEventListener("change", () => ((log.dataset.isSet = "yes"), change()));
    onWidth(figure, draw);
    return { figure, state, draw };
  });

  function update() {
    colourRuns();
    figures.forEach(({ figure }, number) => (figure.hidden = !tags[number].control.checked));
    const drawn = figures.filter(({ figure }) => !figure.hidden);
    curves.querySelector(".tags summary").textContent = `${drawn.length} of ${tags.length} ${tags.length === 1 ? "tag" : "tags"} drawn`;
    return Promise.all(drawn.map(({ draw }) => draw()));
  }

  // The address has what the reader chose: the numbers of the tags and of the hidden runs, and each chart's scales.
  function rememberView() {
    const numbersOf = (boxes, checked) => [...boxes.keys()].filter((number) => boxes[number].checked === checked);
    const scales = figures.flatMap(({ state: { steps, log } }, number) => (steps || log.dataset.isSet ? [[number, log.checked, steps]] : []));
    const view = [numbersOf(tags.map(({ control }) => control), true), numbersOf(runs.map(({ box }) => box), false), smoothing.value, scales];
    remember({ at: curves.parentElement.id, view: JSON.stringify(view) });
  }

  function restoreView(view) {
    const [shownTags, hiddenRuns, weight, scales] = JSON.parse(view);
    tags.forEach(({ control }, number) => (control.checked = shownTags.includes(number)));
    runs.forEach(({ box }, number) => (box.checked = !hiddenRuns.includes(number)));
    smoothing.value = weight;
    for (const [number, isLog, steps] of scales) {
      const { state } = figures[number];
      [state.log.checked, state.log.dataset.isSet, state.steps] = [isLog, "yes", steps];
    }
  }

  for (const control of [smoothing, curves.querySelector(".runs"), ...tags]) control.addEventListener("change", () => (update(), rememberView()));
  for (const button of curves.querySelectorAll(".runs button")) {
    button.addEventListener("click", () => (runs.forEach(({ box }) => (box.checked = button.value === "all")), update(), rememberView()));
  }
  curves.querySelector(".picker > input").addEventListener("input", ({ target }) => {
    for (const label of tags) label.hidden = !label.textContent.toLowerCase().includes(target.value.toLowerCase());
  });
  revealers.set(curves.parentElement, async ({ curve, view }) => {
    if (view) restoreView(view);
    if (tags[curve]) tags[curve].control.checked = true;
    await update();
    return figures[curve]?.figure;
  });
  update();
});
