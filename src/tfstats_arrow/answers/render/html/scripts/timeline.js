// A timeline that zooms and pans. Its data is made in analyses/paths/zoomable.py.
document.querySelectorAll(".timeline").forEach((figure) => {
  const { element, unpack, duration, size } = window.tfstats;
  const svg = figure.querySelector("svg");
  const [AXIS, TITLE, ROW, GAP, CURVE, CHAR] = [18, 15, 15, 6, 56, 5.6]; // pixels
  const LIGHT_COLOURS = ["#e69f00", "#56b4e9", "#8c959f"];
  let step;
  let [from, to] = [0, 1]; // the nanoseconds in view
  let width = 1;
  const xOf = (ns) => ((ns - from) / (to - from)) * width;
  const nsAt = (clientX) => from + ((clientX - svg.getBoundingClientRect().left) / width) * (to - from);

  function axis(height) {
    const rough = ((to - from) * 110) / width;
    const power = 10 ** Math.floor(Math.log10(rough));
    const every = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough) * power, 1);
    const scale = Math.min(Math.floor(Math.log10(Math.max(to, 1)) / 3), 3);
    const decimals = Math.max(3 * scale - Math.floor(Math.log10(every)), 0);
    const parts = [];
    for (let ns = Math.ceil(from / every) * every; ns <= to; ns += every) {
      const label = `${(ns / 1000 ** scale).toFixed(decimals)} ${["ns", "us", "ms", "s"][scale]}`;
      parts.push(element("line", { x1: xOf(ns), x2: xOf(ns), y1: 2, y2: height, stroke: "#eaeef2" }));
      if (xOf(ns) + 7 * label.length < width) parts.push(element("text", { x: xOf(ns) + 3, y: 11 }, label));
    }
    return parts;
  }

  // One path for each colour, in which boxes that fall on the same pixel are drawn once.
  function boxes(lane) {
    const outlines = step.sorts.map(() => "");
    const reached = new Map();
    const labels = [];
    if (lane.background !== null) outlines[lane.background] = `M0 ${lane.top}h${width}v${ROW - 1}H0z`;
    for (const [start, length, level, sort, name] of lane.boxes) {
      if (start > to || start + length < from) continue;
      const [left, right, y] = [Math.max(xOf(start), 0), Math.min(xOf(start + length), width), lane.top + level * ROW];
      if (right < (reached.get(`${level} ${sort}`) ?? -1)) continue;
      const drawn = right - left > 4 ? right - left - 1 : Math.max(right - left, 0.7);
      reached.set(`${level} ${sort}`, left + drawn);
      outlines[sort] += `M${left.toFixed(1)} ${y}h${drawn.toFixed(1)}v${ROW - 1}h-${drawn.toFixed(1)}z`;
      const chars = Math.floor((drawn - 6) / CHAR);
      if (chars >= 5) {
        const look = LIGHT_COLOURS.includes(step.sorts[sort][1]) ? "inside dark" : "inside";
        labels.push(element("text", { x: left + 3, y: y + 10.5, class: look }, name.length > chars ? `…${name.slice(1 - chars)}` : name));
      }
    }
    const order = [...outlines.keys()].sort((a, b) => (b === lane.background) - (a === lane.background));
    const paths = order.filter((sort) => outlines[sort]).map((sort) => element("path", { d: outlines[sort], fill: step.sorts[sort][1] }));
    return [...paths, ...labels];
  }

  function curve({ points, peak, top }) {
    const x = (ns) => Math.min(Math.max(xOf(ns), 0), width).toFixed(1);
    const steps = points.map(([ns, bytes]) => `H${x(ns)}V${(top + CURVE * (1 - Math.max(bytes, 0) / peak)).toFixed(1)}`);
    const d = `M0 ${top + CURVE}${steps.join("")}H${width}V${top + CURVE}z`;
    return element("path", { d, class: "memory", fill: "#cc79a7", "fill-opacity": 0.6 });
  }

  function draw() {
    if (!step) return;
    width = svg.clientWidth || width;
    const parts = [];
    let y = AXIS;
    for (const lane of step.lanes) {
      lane.top = y + TITLE;
      parts.push(element("text", { x: 0, y: y + 11 }, lane.label), ...boxes(lane));
      y = lane.top + lane.levels * ROW + GAP;
    }
    for (const memory of step.memory) {
      memory.top = y + TITLE;
      parts.push(element("text", { x: 0, y: y + 11 }, `${memory.label}: up to ${size(memory.peak)} of this step's own`), curve(memory));
      y = memory.top + CURVE + GAP;
    }
    svg.setAttribute("viewBox", `0 0 ${width} ${y}`);
    svg.replaceChildren(...axis(y), ...parts);
    figure.querySelector("output").value = `${duration(to - from)} in view`;
    Object.assign(figure.dataset, { from, to });
  }

  function view(start, length) {
    length = Math.min(Math.max(length, 10), step.length);
    from = Math.min(Math.max(start, 0), step.length - length);
    to = from + length;
    draw();
  }
  const zoom = (factor, about = (from + to) / 2) => view(about - (about - from) / factor, (to - from) / factor);
  const pan = (share) => view(from + share * (to - from), to - from);

  // What is under the pointer, or within two pixels of it.
  function boxAt({ clientX, clientY }) {
    const [ns, y, slack] = [nsAt(clientX), clientY - svg.getBoundingClientRect().top, (2 * (to - from)) / width];
    const distance = ([start, length]) => Math.max(start - ns, ns - start - length, 0);
    const near = step.lanes.flatMap((lane) => lane.boxes.filter((box) => Math.floor((y - lane.top) / ROW) === box[2] && distance(box) <= slack));
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }

  function describe(event) {
    const [ns, y] = [nsAt(event.clientX), event.clientY - svg.getBoundingClientRect().top];
    const memory = step.memory.find(({ top }) => y >= top && y <= top + CURVE);
    const box = boxAt(event);
    let text = "";
    if (memory) text = `${memory.label}: ${size(memory.points.findLast(([at]) => at <= ns)?.[1] ?? 0)} at ${duration(ns)}`;
    if (box) text = `${box[4]}${box[5] ? ` (${box[5]})` : ""}: ${duration(box[1])}, from ${duration(box[0])}`;
    figure.querySelector(".picked").textContent = text;
  }

  const KEYS = {
    ArrowLeft: () => pan(-0.2),
    ArrowRight: () => pan(0.2),
    ArrowUp: () => zoom(2),
    ArrowDown: () => zoom(0.5),
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
    0: () => view(0, step.length),
  };
  svg.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  });
  for (const button of figure.querySelectorAll("[data-key]")) button.addEventListener("click", KEYS[button.dataset.key]);

  // The wheel scrolls the page until the timeline is clicked. A pinch on a touchpad comes as a wheel with Ctrl.
  svg.addEventListener("wheel", (event) => {
    if (document.activeElement !== svg && !event.ctrlKey) return;
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / width);
    else zoom(2 ** (-event.deltaY / (event.ctrlKey ? 60 : 200)), nsAt(event.clientX));
  }, { passive: false });

  // Each finger, or the mouse, holds on to the moment that it first touched.
  const held = new Map();
  svg.addEventListener("pointerdown", (event) => {
    svg.setPointerCapture(event.pointerId);
    held.set(event.pointerId, { ns: nsAt(event.clientX), x: event.clientX });
    describe(event);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!held.has(event.pointerId)) return describe(event);
    held.get(event.pointerId).x = event.clientX;
    const [one, other] = held.values();
    const pinched = other && ((other.ns - one.ns) / (other.x - one.x)) * width;
    const length = pinched > 0 && Number.isFinite(pinched) ? pinched : to - from;
    return view(one.ns - ((one.x - svg.getBoundingClientRect().left) / width) * length, length);
  });
  for (const name of ["pointerup", "pointercancel"]) svg.addEventListener(name, (event) => held.delete(event.pointerId));
  svg.addEventListener("dblclick", (event) => {
    const box = boxAt(event);
    if (box) view(box[0] - box[1] / 2, 2 * box[1]);
    else zoom(4, nsAt(event.clientX));
  });

  const choices = [...figure.querySelectorAll("[data-step]")];
  async function choose(choice) {
    step = await unpack(choice.dataset.step);
    for (const memory of step.memory) memory.peak = Math.max(...memory.points.map(([, bytes]) => bytes), 1);
    for (const each of choices) each.ariaPressed = each === choice;
    figure.querySelector("figcaption span").textContent = step.note;
    const used = new Set(step.lanes.flatMap((lane) => [lane.background, ...lane.boxes.map((box) => box[3])]));
    const entry = ([name, colour]) => element("span", {}, element("i", { style: `background:${colour === "#d8dee4" ? "var(--line)" : colour}` }), name);
    figure.querySelector(".legend").replaceChildren(...step.sorts.filter((_, sort) => used.has(sort)).map(entry));
    view(0, step.length);
  }
  for (const choice of choices) choice.addEventListener("click", () => choose(choice));
  new ResizeObserver(() => svg.clientWidth !== width && requestAnimationFrame(draw)).observe(figure);
  choose(choices[0]);
});
