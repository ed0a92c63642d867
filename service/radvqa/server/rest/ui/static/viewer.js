// Shows a view as the server renders it, with a heat map. What is on screen changes only when a load succeeds.
import { addControlListener, renderControls } from "./controls.js";
import { getElement, setText } from "./dom.js";
import { copyFiles } from "./files.js";
import { drawHeatMap } from "./heat-map.js";
import { hasSamePixels, loadStudy, renderView } from "./study.js";

const viewer = getElement("viewer");
const image = getElement("image");
const heatMapSwitch = getElement("heat-map-switch");

let currentView = null; // On screen.
let requestedView = null; // The last that was asked for. Null while a study opens.
let lastLoad = Promise.resolve(null);
let abortController = new AbortController();
let overlay = null; // {view, rows, title}

/** Calls `listener(view, previousView)` whenever another view comes on screen. */
export function addViewListener(listener) {
  viewer.addEventListener("viewchange", ({ detail }) => listener(detail.view, detail.previousView));
}

export const getCurrentView = () => currentView;

/** Resolves to the view that is requested now, once it is on screen, or to null if it never gets there. */
export const waitForRequestedView = () => lastLoad;

/** Opens files in place of the current study. `items` is for `copyFiles`, or a promise of that. */
export function openStudy(items, name) {
  abortController.abort();
  abortController = new AbortController();
  requestedView = null;
  startLoad(async (signal) => loadStudy(await copyFiles(await items, signal), name, signal), name);
}

/** Shows another view of the current study. While one loads, only the last of those that follow is kept. */
export function showView(view) {
  if (!requestedView) return;
  requestedView = view;
  const previousLoad = lastLoad;
  startLoad(async () => {
    await previousLoad;
    return view === requestedView ? view : null;
  });
}

/** Sets the heat map that is drawn whenever the view that it belongs to is on screen. */
export function setOverlay(view, rows, title) {
  overlay = { view, rows, title };
  renderOverlay();
}

/** Brings `view` back on screen, with the heat map switched on. */
export function revealView(view) {
  heatMapSwitch.checked = true;
  showView(view);
  viewer.scrollIntoView({ block: "nearest" });
}

function startLoad(resolveView, name) {
  const { signal } = abortController;
  viewer.dataset.state = "loading";
  setText(getElement("image-error"), null);
  const load = loadView(resolveView, signal)
    .catch((error) => {
      if (!signal.aborted) setText(getElement("image-error"), name ? `${name}: ${error.message}` : error.message);
      return null;
    })
    .finally(() => load === lastLoad && finishLoading());
  lastLoad = load;
}

async function loadView(resolveView, signal) {
  const nextView = await resolveView(signal);
  if (!nextView) return null;
  const { png, view } = await renderView(nextView, signal);
  signal.throwIfAborted();
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(png);
  image.hidden = false;
  const previousView = currentView;
  currentView = view;
  getElement("image-name").textContent = view.study.name;
  setText(getElement("image-details"), `${view.info.format.toUpperCase()} · ${view.info.width} × ${view.info.height}`);
  renderOverlay();
  viewer.dispatchEvent(new CustomEvent("viewchange", { detail: { view, previousView } }));
  return view;
}

/** After a refused file, frame or window, this returns the controls to the view that is still on screen. */
function finishLoading() {
  requestedView = currentView;
  lastLoad = Promise.resolve(currentView);
  viewer.dataset.state = currentView ? "shown" : "empty";
  if (currentView) renderControls(currentView);
}

function renderOverlay() {
  const isAvailable = overlay !== null && hasSamePixels(overlay.view, currentView);
  const isVisible = isAvailable && heatMapSwitch.checked;
  heatMapSwitch.parentElement.hidden = !isAvailable;
  getElement("heat-map").hidden = getElement("heat-map-legend").hidden = !isVisible;
  if (!isVisible) return;
  getElement("heat-map-title").textContent = overlay.title;
  drawHeatMap(getElement("heat-map"), overlay.rows, currentView.info);
}

heatMapSwitch.addEventListener("change", renderOverlay);
addControlListener((updateView) => requestedView && showView(updateView(requestedView)));
