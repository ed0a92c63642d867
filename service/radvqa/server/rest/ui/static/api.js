// The service's routes. `files` are Blobs, and `fields` are the routes' optional form fields.
import { getCredentials } from "./api-key.js";

export async function fetchModels() {
  return (await (await sendRequest("v1/models")).json()).models;
}

export async function fetchPreview(file, fields, signal) {
  const response = await postForm("v1/preview", [file], fields, signal);
  return { png: await response.blob(), info: JSON.parse(response.headers.get("Radvqa-Image")) };
}

export async function fetchSeriesSummaries(files, signal) {
  return (await (await postForm("v1/studies/series", files, {}, signal)).json()).series;
}

export async function fetchImageReply(file, fields, signal) {
  return (await postForm("v1/answer", [file], fields, signal)).json();
}

export async function fetchStudyReply(files, fields, signal) {
  return (await postForm("v1/studies/answer", files, fields, signal)).json();
}

function postForm(path, files, fields, signal) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values ?? []].flat()) body.append(name, value);
  }
  // A file's name can identify a patient, so it stays in the browser.
  for (const file of files) body.append("image", file, "image");
  return sendRequest(path, { method: "POST", body, signal });
}

/** Asks for an API key if one is needed. Any other failure is an Error whose message can be shown. */
async function sendRequest(path, options = {}) {
  const { apiKey, requestOtherKey } = getCredentials();
  const headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, then try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    await requestOtherKey();
    return sendRequest(path, options);
  }
  // A proxy's own error page is not JSON.
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server responded with status ${response.status}. Try again.`);
}
