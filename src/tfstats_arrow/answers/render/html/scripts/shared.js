// What the other scripts share. Text goes into the page only as text nodes, never as markup.
window.tfstats = (() => {
  function element(tag, attributes = {}, ...children) {
    const isDrawn = ["path", "text", "line"].includes(tag);
    const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  }

  // The reverse of `packed` in blocks/explorable.py.
  function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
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
  const share = (part) => `${(100 * part).toFixed(1)}%`;
  const count = (number) => number.toLocaleString("en-US");

  // Says so under whatever is wider than the page.
  function hintAtScrolling(box) {
    const hint = element("p", { class: "hint sideways", hidden: "" }, "Scroll sideways for the rest.");
    box.after(hint);
    const observer = new ResizeObserver(() => (hint.hidden = box.scrollWidth <= box.clientWidth + 1));
    for (const part of [box, ...box.children]) observer.observe(part);
  }

  return { element, unpack, duration, size, share, count, hintAtScrolling };
})();
