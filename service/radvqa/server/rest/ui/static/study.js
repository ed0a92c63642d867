// The page's data model, and the requests about it.
//
// A study is {name, series}. A series is {files, frames, summary}, where a frame is {file, frame}.
// A lone file is a study of one series that has no `summary` and no `frames`: the preview counts them.
// A view is what the viewer shows: {study, series, frameIndex, window}, where `window` is {center, width} or absent.
import { fetchImageReply, fetchPreview, fetchSeriesSummaries, fetchStudyReply } from "./api.js";

/** Groups `files` into series, and returns the first view of the longest series that can be answered. */
export async function loadStudy(files, name, signal) {
  if (files.length === 1) return createView({ name, series: [{ files }] });
  const summaries = await fetchSeriesSummaries(files, signal);
  const study = { name, series: summaries.map((summary) => createSeries(summary, files)) };
  const [longest] = study.series.filter(isAnswerable).toSorted((a, b) => b.frames.length - a.frames.length);
  if (!longest) throw new Error(`These files hold no series of images. ${summaries[0]?.reason ?? ""}`);
  return createView(study, longest);
}

export const isAnswerable = (series) => !series.summary?.reason;

export function createView(study, series = study.series[0]) {
  return { study, series, frameIndex: series.frames && Math.floor(series.frames.length / 2) };
}

function createSeries(summary, files) {
  const frames = summary.instances.flatMap(({ file_index, frame_count }) =>
    Array.from({ length: frame_count }, (_, frame) => ({ file: files[file_index], frame })),
  );
  return { summary, frames, files: summary.instances.map(({ file_index }) => files[file_index]) };
}

export function formatSeriesName({ summary }) {
  const number = summary.series_number === null ? null : `Series ${summary.series_number}`;
  return [number, summary.modality, summary.description].filter(Boolean).join(" · ") || "Unnamed series";
}

/** Returns the position in `series` of a supporting frame from an answer. */
export function findFrameIndex(series, { instance_index, frame }) {
  if (!series.frames) return frame;
  return series.frames.findIndex((item) => item.file === series.files[instance_index] && item.frame === frame);
}

export function hasSamePixels(view, otherView) {
  return (
    view.series === otherView.series &&
    view.frameIndex === otherView.frameIndex &&
    view.window?.center === otherView.window?.center &&
    view.window?.width === otherView.window?.width
  );
}

/** Resolves to {png, view}. That view also has the server's `info` and the `frameCount` of its series. */
export async function renderView(view, signal) {
  const { file, fields } = getImageRequest(view);
  const { png, info } = await fetchPreview(file, fields, signal);
  const frameCount = view.series.frames?.length ?? info.frames;
  return { png, view: { ...view, frameIndex: view.frameIndex ?? info.frame, frameCount, info } };
}

/** Resolves to {model, answers} about the frame and window of `view`. */
export function askAboutFrame(view, questionFields, signal) {
  const { file, fields } = getImageRequest(view);
  return fetchImageReply(file, { ...fields, ...questionFields }, signal);
}

/** Resolves to {model, answers, frames_read, frame_count} about the series of `view`. */
export async function askAboutSeries(view, questionFields, signal) {
  const { model, series } = await fetchStudyReply(view.series.files, questionFields, signal);
  const result = series.find(({ status }) => status === "answered");
  if (!result) throw new Error(series[0].reason);
  return { model, ...result };
}

function getImageRequest({ series, frameIndex, window }) {
  const { file, frame } = series.frames?.[frameIndex] ?? { file: series.files[0], frame: frameIndex };
  return { file, fields: { frame, window_center: window?.center, window_width: window?.width } };
}
