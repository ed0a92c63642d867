// The viewer's controls: series, frame and window.
import { createElement, getElement, setChildren, setText } from "./dom.js";
import { createView, formatSeriesName, isAnswerable } from "./study.js";

const WINDOW_SOURCES = { stored: "From the file", stored_lut: "From the file's table", automatic: "From the pixels" };
// A mouse wheel's notch is at least this far, and a trackpad sends many smaller steps.
const WHEEL_PIXELS_PER_FRAME = 40;

const seriesSelect = getElement("series");
const frameSlider = getElement("frame");
const presetSelect = getElement("preset");
const centerInput = getElement("window-center");
const widthInput = getElement("window-width");

let editedInput = null; // The window field that holds uncommitted typing.

/** Calls `onChange(updateView)` when a control changes. `updateView` maps the requested view to the next one. */
export function addControlListener(onChange) {
  const setFields = (fields) => onChange((view) => ({ ...view, ...fields }));
  const setWindow = (center, width) => setFields({ window: { center: Number(center), width: Number(width) } });

  seriesSelect.addEventListener("change", () =>
    onChange(({ study }) => createView(study, study.series[seriesSelect.value])),
  );
  frameSlider.addEventListener("input", () => {
    renderFrameNumber();
    setFields({ frameIndex: frameSlider.value - 1 });
  });
  addWheelListener();
  presetSelect.addEventListener("change", () =>
    presetSelect.value ? setWindow(...presetSelect.value.split(" ")) : setFields({ window: undefined }),
  );
  for (const input of [centerInput, widthInput]) {
    input.addEventListener("input", () => (editedInput = input));
    input.addEventListener("blur", () => (editedInput = null));
    input.addEventListener("change", () => {
      editedInput = null;
      if (input.form.checkValidity()) setWindow(centerInput.value, widthInput.value);
    });
  }
}

export function renderControls({ study, series, frameIndex, frameCount, info }) {
  renderSeriesControl(study, series);
  getElement("frame-control").hidden = frameCount === 1;
  frameSlider.max = frameCount;
  frameSlider.value = frameIndex + 1;
  renderFrameNumber();
  getElement("window-control").hidden = !info.window;
  if (info.window) renderWindow(info.window);
}

function addWheelListener() {
  let distance = 0;
  const scrollFrames = (event) => {
    if (getElement("frame-control").hidden || event.ctrlKey) return;
    event.preventDefault();
    distance += event.deltaY;
    if (Math.abs(distance) < WHEEL_PIXELS_PER_FRAME) return;
    frameSlider.stepUp(Math.sign(distance));
    frameSlider.dispatchEvent(new Event("input"));
    distance = 0;
  };
  getElement("stage").addEventListener("wheel", scrollFrames, { passive: false });
}

function renderSeriesControl(study, currentSeries) {
  getElement("series-control").hidden = !currentSeries.summary;
  if (!currentSeries.summary) return;
  const createOption = (series) => {
    const label = `${formatSeriesName(series)} (${series.frames.length})`;
    return new Option(label, study.series.indexOf(series), false, series === currentSeries);
  };
  seriesSelect.replaceChildren(...study.series.filter(isAnswerable).map(createOption));

  const reasons = study.series
    .filter((series) => !isAnswerable(series))
    .map((series) => createElement("li", { textContent: `${formatSeriesName(series)}: ${series.summary.reason}` }));
  const details = getElement("skipped-series");
  details.hidden = reasons.length === 0;
  details.querySelector("summary").textContent = `${reasons.length} skipped`;
  setChildren(details.querySelector("ul"), reasons);
}

function renderFrameNumber() {
  getElement("frame-count").value = `${frameSlider.value} of ${frameSlider.max}`;
}

function renderWindow({ center, width, source, note }) {
  setNumber(centerInput, center);
  setNumber(widthInput, width);
  presetSelect.value = source === "requested" ? `${center} ${width}` : "";
  if (presetSelect.selectedIndex < 0) presetSelect.value = "custom";
  setText(getElement("window-note"), note ?? WINDOW_SOURCES[source]);
}

function setNumber(input, value) {
  const text = value === null ? "" : String(Number(value.toPrecision(5)));
  // Assigning even an equal value would drop the selection, and the next keys would be appended to it.
  if (input !== editedInput && input.value !== text) input.value = text;
}
