// The API key: stored for this tab only, and requested when the server responds with 401.
import { getElement } from "./dom.js";

const STORAGE_KEY = "radvqa-key";
const form = getElement("key-form");
const input = getElement("key");
const toggle = getElement("key-toggle");

let formResult = Promise.withResolvers(); // Resolves when the form closes: true if a key was submitted.

const getApiKey = () => sessionStorage.getItem(STORAGE_KEY) ?? "";

export const addApiKeyListener = (listener) => form.addEventListener("submit", listener);

/**
 * Returns the `apiKey` for one request, and `requestOtherKey` to await if the server refuses it.
 * That rejects if the user closes the form without submitting it.
 */
export function getCredentials() {
  const apiKey = getApiKey();
  const result = formResult;
  const requestOtherKey = async () => {
    const prompt = apiKey ? "The server did not accept that key." : "This server needs an API key.";
    // If the form has closed since the request was sent, the user has already responded.
    if (result === formResult) openForm(prompt);
    if (!(await result.promise)) throw new Error("This server needs an API key. Choose API key to enter one.");
  };
  return { apiKey, requestOtherKey };
}

function openForm(prompt) {
  getElement("key-prompt").textContent = prompt;
  if (!form.hidden) return; // Another 401 must not erase what is being typed.
  form.hidden = false;
  toggle.ariaExpanded = "true";
  input.value = getApiKey();
  input.focus();
  input.select();
}

function closeForm(isSubmitted) {
  form.hidden = true;
  toggle.ariaExpanded = "false";
  toggle.focus();
  formResult.resolve(isSubmitted);
  formResult = Promise.withResolvers();
}

toggle.addEventListener("click", () => (form.hidden ? openForm("Enter your API key.") : closeForm(false)));
form.addEventListener("keydown", (event) => event.key === "Escape" && closeForm(false));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORAGE_KEY, input.value.trim());
  closeForm(true);
});
