// A timeline that zooms and pans. Its data is made in analyses/paths/zoomable.py.
document.querySelectorAll(".timeline").forEach((figure) => {
  const { element, unpack, duration, size, remember, onWidth, onDragAcross, revealers } = window.tfstats;
  const [svg, picked] = [figure.querySelector("svg"), figure.querySelector(".picked")];
  const tooltip = document.body.appendChild(element("div", { class: "tooltip", role: "tooltip", hidden: "" }));
  const choices = [...figure.querySelectorAll("[data-step]")];
  const [AXIS, TITLE, ROW, GAP, CURVE, CHAR, PRINTED] = [18, 15, 15, 6, 56, 5.6, 718]; // pixels
  const DARK_COLOURS = ["#0072b2", "#009e73", "#d55e00"];
  let step, selected;
  let [from, to] = [0, 1]; // the nanoseconds in view, from the step's start
  let width = 1;
  const xOf = (ns) => ((ns - from) / (to - from)) * width;
  const nsAt = (clientX) => from + ((clientX - svg.getBoundingClientRect().left) / width) * (to - from);

  function axis(height) {
    const rough = ((to - from) * 110) / width;
    const power = 10 ** Math.floor(Math.log10(rough));
    const every = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough) * power, 1);
    const scale = Math.min(Math.floor(Math.log10(Math.max(to, -from, 1)) / 3), 3);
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
    const overlays = [];
    if (lane.background !== null) outlines[lane.background] = `M${Math.max(xOf(0), 0)} ${lane.top}H${width}v${ROW - 1}H${Math.max(xOf(0), 0)}z`;
    for (const box of lane.boxes) {
      const [start, length, level, sort, name] = box;
      if (start > to || start + length < from) continue;
      const [left, right, y] = [Math.max(xOf(start), 0), Math.min(xOf(start + length), width), lane.top + level * ROW];
      const drawn = right - left > 4 ? right - left - 1 : Math.max(right - left, 0.7);
      if (box === selected) overlays.push(element("rect", { class: "selected", x: left - 1, y: y - 1, width: drawn + 2, height: ROW + 1 }));
      if (right < (reached.get(`${level} ${sort}`) ?? -1)) continue;
      reached.set(`${level} ${sort}`, left + drawn);
      outlines[sort] += `M${left.toFixed(1)} ${y}h${drawn.toFixed(1)}v${ROW - 1}h-${drawn.toFixed(1)}z`;
      const chars = Math.floor((drawn - 6) / CHAR);
      const colour = step.sorts[sort][1];
      const look = DARK_COLOURS.includes(colour) ? "inside" : colour === "#d8dee4" ? "inside themed" : "inside dark";
      // A node's name ends in what tells it from the others, and any other begins with that.
      const cut = name.includes("/") ? `…${name.slice(1 - chars)}` : `${name.slice(0, chars - 1)}…`;
      if (chars >= 5) overlays.push(element("text", { x: left + 3, y: y + 10.5, class: look }, name.length > chars ? cut : name));
    }
    const order = [...outlines.keys()].sort((a, b) => (b === lane.background) - (a === lane.background));
    const paths = order.filter((sort) => outlines[sort]).map((sort) => element("path", { d: outlines[sort], fill: step.sorts[sort][1] }));
    return [...paths, ...overlays];
  }

  function curve({ points, peak, top }) {
    const x = (ns) => Math.min(Math.max(xOf(ns), 0), width).toFixed(1);
    const steps = points.map(([ns, bytes]) => `H${x(ns)}V${(top + CURVE * (1 - Math.max(bytes, 0) / peak)).toFixed(1)}`);
    const d = `M0 ${top + CURVE}${steps.join("")}H${width}V${top + CURVE}z`;
    return element("path", { d, class: "memory", fill: "#cc79a7", "fill-opacity": 0.6 });
  }

  function draw(room = svg.clientWidth) {
    if (!step) return;
    width = room || width;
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

  function show(start, length) {
    length = Math.min(Math.max(length, 10), step.end - step.begin);
    from = Math.min(Math.max(start, step.begin), step.end - length);
    to = from + length;
    draw();
  }

  // Shows a stretch that the reader chose, and writes it into the address.
  function view(start = step.begin, length = Infinity) {
    show(start, length);
    const box = selected ? { box: step.boxes.indexOf(selected) } : {};
    remember({ at: figure.parentElement.id, step: step.number, ...box, from: Math.round(from), to: Math.round(to) });
  }
  const zoom = (factor, about = (from + to) / 2) => view(about - (about - from) / factor, (to - from) / factor);
  const pan = (share) => view(from + share * (to - from), to - from);

  // Returns the box under the pointer, or within two pixels of it.
  function boxAt({ clientX, clientY }) {
    const [ns, y, slack] = [nsAt(clientX), clientY - svg.getBoundingClientRect().top, (2 * (to - from)) / width];
    const distance = ([start, length]) => Math.max(start - ns, ns - start - length, 0);
    const lane = step.lanes.findLast(({ top }) => top <= y);
    const near = lane?.boxes.filter((box) => Math.floor((y - lane.top) / ROW) === box[2] && distance(box) <= slack) ?? [];
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }
  const described = ([start, length, , , name, details]) => [name, ...details, `${duration(length)}, from ${duration(start)}`].join("\n");

  function select(box) {
    selected = box;
    picked.hidden = !box;
    picked.querySelector("pre").textContent = box ? described(box) : "";
  }

  function hover(event) {
    const [ns, y] = [nsAt(event.clientX), event.clientY - svg.getBoundingClientRect().top];
    const memory = step.memory.find(({ top }) => y >= top && y <= top + CURVE);
    const held = memory && `${memory.label}: ${size(memory.points.findLast(([at]) => at <= ns)?.[1] ?? 0)} at ${duration(ns)}`;
    const box = boxAt(event);
    tooltip.textContent = held ?? (box ? described(box) : "");
    tooltip.hidden = !tooltip.textContent;
    const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tooltip.offsetWidth - 4);
    const top = event.clientY + tooltip.offsetHeight + 20 > innerHeight ? event.clientY - tooltip.offsetHeight - 10 : event.clientY + 16;
    Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
  }

  const KEYS = {
    ArrowLeft: () => pan(-0.2),
    ArrowRight: () => pan(0.2),
    ArrowUp: () => zoom(2),
    ArrowDown: () => zoom(0.5),
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
    0: () => view(),
  };
  svg.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  });
  for (const button of figure.querySelectorAll("[data-key]")) button.addEventListener("click", KEYS[button.dataset.key]);

  // The plain wheel always scrolls the page. A pinch on a touchpad comes as a wheel with Ctrl.
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    if (event.ctrlKey) zoom(2 ** (-event.deltaY / 100), nsAt(event.clientX));
    else pan(event.deltaX / width);
  }, { passive: false });

  const pans = (event) => event.pointerType === "touch" || event.shiftKey;
  onDragAcross(svg.parentElement, (event) => !pans(event), (left, right) => view(nsAt(left), nsAt(right) - nsAt(left)));

  // Each finger, or the mouse with Shift, holds on to the moment that it first touched.
  const held = new Map();
  let pressedX;
  svg.addEventListener("pointerdown", (event) => {
    pressedX = event.clientX;
    if (!pans(event)) return;
    svg.setPointerCapture(event.pointerId);
    held.set(event.pointerId, { ns: nsAt(event.clientX), x: event.clientX });
  });
  svg.addEventListener("pointermove", (event) => {
    if (!held.has(event.pointerId)) return step && hover(event);
    held.get(event.pointerId).x = event.clientX;
    const [one, other] = held.values();
    const pinched = other && ((other.ns - one.ns) / (other.x - one.x)) * width;
    const length = pinched > 0 && Number.isFinite(pinched) ? pinched : to - from;
    return view(one.ns - ((one.x - svg.getBoundingClientRect().left) / width) * length, length);
  });
  svg.addEventListener("pointerup", (event) => {
    held.delete(event.pointerId);
    if (event.button || Math.abs(event.clientX - pressedX) >= 5) return;
    select(boxAt(event));
    view(from, to - from);
  });
  svg.addEventListener("pointercancel", (event) => held.delete(event.pointerId));
  svg.addEventListener("pointerleave", () => (tooltip.hidden = true));
  svg.parentElement.addEventListener("dblclick", (event) => {
    const box = boxAt(event);
    if (box) view(box[0] - box[1] / 2, 2 * box[1]);
    else zoom(4, nsAt(event.clientX));
  });

  async function choose(number) {
    const data = await unpack(choices[number].dataset.step);
    step = { ...data, number, boxes: data.lanes.flatMap((lane) => lane.boxes) };
    for (const memory of step.memory) memory.peak = Math.max(...memory.points.map(([, bytes]) => bytes), 1);
    choices.forEach((choice, own) => (choice.ariaPressed = own === number));
    figure.querySelector("figcaption span").textContent = step.note;
    const used = new Set(step.lanes.flatMap((lane) => [lane.background, ...lane.boxes.map((box) => box[3])]));
    const swatch = (colour) => element("i", { style: `background:${colour === "#d8dee4" ? "var(--faint)" : colour}` });
    const entry = ([colour, sorts]) => element("span", {}, swatch(colour), sorts.map(([name]) => name).join("; "));
    const byColour = Map.groupBy(step.sorts.filter((_, sort) => used.has(sort)), ([, colour]) => colour);
    figure.querySelector(".legend").replaceChildren(...[...byColour].map(entry));
    select(undefined);
    show(step.begin, Infinity);
  }
  choices.forEach((choice, number) => choice.addEventListener("click", () => choose(number).then(() => view())));
  const begun = choose(0);

  // A box that is too small to see is zoomed to.
  revealers.set(figure.parentElement, async (place) => {
    await begun;
    await choose(choices[place.step] ? Number(place.step) : 0);
    select(step.boxes[place.box]);
    const [start, length] = selected ?? [step.begin, Infinity];
    if (place.to - place.from > 0) show(Number(place.from), place.to - place.from);
    else show(start - 7 * length || step.begin, selected && 40 * length < to - from ? 15 * length : Infinity);
  });
  onWidth(svg.parentElement, () => draw());
  addEventListener("beforeprint", () => draw(PRINTED));
  addEventListener("afterprint", () => draw());
});
