// The ways that files get in: a file chooser, a drop, a paste or an example.
import { addApiKeyListener } from "./api-key.js";
import { fetchPreview } from "./api.js";
import { cloneTemplate, createElement, getElement } from "./dom.js";

const exampleList = getElement("examples");

/** Calls `onOpen(items, name)` with what the user gives. `items` is for `copyFiles`, or a promise of that. */
export function addSourceListener(onOpen) {
  const openItems = (items) => items.length > 0 && onOpen(items, formatName(items));

  for (const [buttonId, inputId] of [["choose", "file"], ["drop-zone", "file"], ["choose-directory", "directory"]]) {
    getElement(buttonId).addEventListener("click", () => getElement(inputId).click());
  }
  for (const input of [getElement("file"), getElement("directory")]) {
    input.addEventListener("change", () => {
      openItems([...input.files]);
      input.value = ""; // Otherwise choosing the same file again fires no event.
    });
  }
  document.addEventListener("paste", (event) => openItems([...event.clipboardData.files]));
  addDropListener(openItems);
  loadExamples(onOpen);
}

/** Marks the example called `name` as the open one. */
export function markOpenExample(name) {
  for (const button of exampleList.children) button.ariaPressed = String(button.textContent === name);
}

function formatName(items) {
  const [directoryName] = (items[0].webkitRelativePath ?? "").split("/");
  return directoryName || (items.length === 1 ? items[0].name : `${items.length} files`);
}

function addDropListener(onDrop) {
  const setDragging = (isDragging) => getElement("viewer").classList.toggle("dragging", isDragging);
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  document.addEventListener("dragleave", () => setDragging(false));
  document.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    setDragging(true);
  });
  document.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    setDragging(false);
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    onDrop(items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile()));
  });
}

async function loadExamples(onOpen) {
  for (const { title, url } of await (await fetch("static/examples")).json()) {
    const items = fetch(url).then(async (response) => [await response.blob()]);
    const button = exampleList.appendChild(cloneTemplate("example-template"));
    button.querySelector(".title").textContent = title;
    button.addEventListener("click", () => onOpen(items, title));
    // The server may refuse a thumbnail, when it is busy or has no key. The example works without one.
    const showThumbnail = () => loadThumbnail(button.querySelector(".thumbnail"), items).catch(() => {});
    showThumbnail();
    addApiKeyListener(showThumbnail);
  }
}

async function loadThumbnail(container, items) {
  if (container.hasChildNodes()) return;
  const { png } = await fetchPreview((await items)[0], {});
  container.replaceChildren(createElement("img", { src: URL.createObjectURL(png), alt: "", draggable: false }));
}
