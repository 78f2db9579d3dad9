// The links of the menu, and the copy buttons.
for (const link of document.querySelectorAll("nav a")) {
  // Inside a notebook's frame, following the link would load the notebook.
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const section = document.getElementById(link.getAttribute("href").slice(1));
    section.scrollIntoView();
    section.querySelector("input")?.focus({ preventScroll: true });
  });
}

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", () => {
    // Unlike the clipboard's own interface, this also works in a frame and on a page that is served without TLS.
    getSelection().selectAllChildren(button.nextElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

document.querySelectorAll(".scrolls").forEach(window.tfstats.hintAtScrolling);
