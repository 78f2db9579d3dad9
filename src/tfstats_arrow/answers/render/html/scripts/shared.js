// What the other scripts share. Text goes into the page only as text nodes, never as markup.
window.tfstats = (() => {
  function element(tag, attributes = {}, ...children) {
    const isDrawn = ["path", "rect", "text", "line", "title"].includes(tag);
    const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) if (value !== undefined) made.setAttribute(name, value);
    made.append(...children);
    return made;
  }

  // Undoes `packed` of blocks/explorable.py, once for each text.
  const unpacked = new Map();
  function unpack(text) {
    if (!unpacked.has(text)) {
      const bytes = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
      unpacked.set(text, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
    }
    return unpacked.get(text);
  }

  // As in blocks/units.py.
  function scaled(value, base, units) {
    let power = 0;
    for (; Math.abs(value) >= 999.5 && power + 1 < units.length; power++) value /= base;
    const decimals = power ? [99.95, 9.995].filter((least) => Math.abs(value) < least).length : 0;
    return `${value.toFixed(decimals)} ${units[power]}`;
  }
  const duration = (ns) => scaled(ns, 1000, ["ns", "us", "ms", "s"]);
  const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
  const count = (number) => number.toLocaleString("en-US");

  // A place on the page is kept in the address: `at` is a part's id, and the other keys are a place within that part.
  const placeOf = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
  const addressOf = (place) => `#${new URLSearchParams(place)}`;
  const visit = (hash, how = "pushState") => history[how]("visited", "", location.href.split("#")[0] + hash);

  // Writes where the reader is. Moves within one part are one entry of the history, so that Back leaves the part.
  let waiting;
  function remember(place) {
    clearTimeout(waiting);
    const write = () => visit(addressOf(place), placeOf(location.hash).at === place.at ? "replaceState" : "pushState");
    waiting = setTimeout(write, 100);
  }
  addEventListener("popstate", () => clearTimeout(waiting));
  function go(hash) {
    clearTimeout(waiting);
    if (hash !== location.hash) visit(hash);
  }

  // Calls `draw` when a box is first shown, and whenever its width changes.
  function onWidth(box, draw) {
    let width = 0;
    new ResizeObserver(() => {
      if (box.clientWidth && box.clientWidth !== width) requestAnimationFrame(draw);
      width = box.clientWidth || width;
    }).observe(box);
  }

  // Shades the stretch that a pointer is dragged across, and then gives its ends to `onChosen` as clientX.
  function onDragAcross(box, accepts, onChosen) {
    const LEAST = 5; // pixels. Anything shorter is a click.
    box.addEventListener("pointerdown", (down) => {
      if (down.button || !accepts(down)) return;
      const shade = element("div", { class: "shade" });
      const listening = new AbortController();
      const listen = (name, listener) => addEventListener(name, listener, { signal: listening.signal });
      const ends = ({ clientX }) => [Math.min(down.clientX, clientX), Math.max(down.clientX, clientX)];
      const stop = () => (listening.abort(), shade.remove());
      listen("pointermove", (event) => {
        const [left, right] = ends(event);
        Object.assign(shade.style, { left: `${left - box.getBoundingClientRect().left}px`, width: `${right - left}px` });
        if (right - left >= LEAST) box.append(shade);
      });
      listen("pointercancel", stop);
      listen("pointerup", (event) => {
        stop();
        if (Math.abs(event.clientX - down.clientX) >= LEAST) onChosen(...ends(event));
      });
    });
  }

  // By a part's element, the function that shows a place within it. That can return the element to scroll to.
  const revealers = new Map();

  return { element, unpack, duration, size, count, placeOf, addressOf, remember, go, onWidth, onDragAcross, revealers };
})();
