// Connects the modules: files are opened in the viewer, questions are sent, and answers become cards.
import { addApiKeyListener } from "./api-key.js";
import { addCards, announceCards, clearCards, markStaleCards, renderError, renderReply } from "./cards.js";
import { getElement, setText } from "./dom.js";
import { addModelListener, getSelectedModelId, loadModels } from "./models.js";
import { addSourceListener, markOpenExample } from "./sources.js";
import { askAboutFrame, askAboutSeries } from "./study.js";
import { updateSuggestions } from "./suggestions.js";
import { addViewListener, getCurrentView, openStudy, waitForRequestedView } from "./viewer.js";

const questionInput = getElement("question");
const scopeSelect = getElement("scope");
const errorMessage = getElement("ask-error");

// Aborted when another study comes on screen, so that no answer appears beside the wrong image.
let abortController = new AbortController();

async function askQuestions(questions) {
  const view = await waitForRequestedView();
  if (!view) {
    const hasImage = getCurrentView() || getElement("viewer").dataset.state === "loading";
    const advice = "The question was not sent, because its image did not load. Ask again.";
    setText(errorMessage, hasImage ? advice : "Open an image or pick an example first.");
    return;
  }
  setText(errorMessage, null);
  if (questions.includes(questionInput.value.trim())) questionInput.value = "";
  await sendQuestions(questions, { view, isSeries: view.frameCount > 1 && scopeSelect.value === "series" });
}

async function sendQuestions(questions, subject) {
  const { signal } = abortController;
  const cards = addCards(questions, subject);
  const fields = { question: questions, model: getSelectedModelId(), heat_map: !subject.isSeries };
  try {
    const reply = await (subject.isSeries ? askAboutSeries : askAboutFrame)(subject.view, fields, signal);
    signal.throwIfAborted();
    renderReply(cards, reply, askQuestions);
  } catch (error) {
    if (signal.aborted) return;
    cards.forEach((card, index) =>
      renderError(card, error.message, () => {
        card.remove();
        questionInput.focus();
        sendQuestions([questions[index]], subject);
      }),
    );
  }
  announceCards(cards);
}

function handleViewChange(view, previousView) {
  if (view.study !== previousView?.study) {
    abortController.abort();
    abortController = new AbortController();
    clearCards();
    markOpenExample(view.study.name);
    scopeSelect.value = view.series.summary || view.info.format === "nifti" ? "series" : "frame";
  }
  if (view.series !== previousView?.series) refreshSuggestions();
  scopeSelect.hidden = view.frameCount === 1;
  markStaleCards();
}

const refreshSuggestions = () => updateSuggestions(getCurrentView(), askQuestions);

function refreshModels() {
  setText(errorMessage, null);
  loadModels().then(refreshSuggestions, (error) => setText(errorMessage, error.message));
}

getElement("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  askQuestions([questionInput.value.trim()]);
});
addSourceListener((items, name) => {
  setText(errorMessage, null);
  openStudy(items, name);
});
addViewListener(handleViewChange);
addModelListener(refreshSuggestions);
addApiKeyListener(refreshModels);
refreshModels();
