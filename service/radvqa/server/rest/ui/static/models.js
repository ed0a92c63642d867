// The choice of model.
import { fetchModels } from "./api.js";
import { getElement } from "./dom.js";

const modelSelect = getElement("model");

let modelsById = new Map();

/** Undefined leaves the choice to the server, so that the page follows promotions and the canary. */
export const getSelectedModelId = () => modelSelect.value || undefined;

/** Returns the selected model's entry in /v1/models, or undefined until that has loaded. */
export const getSelectedModel = () => modelsById.get(modelSelect.value);

export const addModelListener = (listener) => modelSelect.addEventListener("change", listener);

export const formatModelId = ({ name, version }) => `${name}:${version}`;

export async function loadModels() {
  const models = (await fetchModels()).filter((model) => model.readable);
  const production = models.find((model) => model.aliases.includes("production"));
  modelsById = new Map([["", production], ...models.map((model) => [formatModelId(model), model])]);
  const createOption = (id) => new Option(id || "Production model", id, false, id === modelSelect.value);
  modelSelect.replaceChildren(...[...modelsById.keys()].map(createOption));
  modelSelect.hidden = models.length < 2;
}
