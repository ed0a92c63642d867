// Suggested questions. The model's examples are tried on the open image, and those that fit it are offered.
import { capitalize, createChip, getElement } from "./dom.js";
import { getSelectedModel, getSelectedModelId } from "./models.js";
import { askAboutFrame } from "./study.js";

const EXAMPLES_PER_TASK = 4;
// The statuses of a question that fits the image, in the order in which such questions are offered.
const FITTING_STATUSES = ["answered", "uncertain"];

const maxQuestionCount = Number(document.body.dataset.maxQuestions);
const container = getElement("suggestions");

let abortController = new AbortController();

/** Offers the questions that fit `view`, or one of each task if `view` is null. A click calls `onAsk(questions)`. */
export async function updateSuggestions(view, onAsk) {
  abortController.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  const examples = listExamples(getSelectedModel());
  container.replaceChildren();
  container.ariaBusy = "true";
  // If the trial fails, every task is offered: asking then shows the error.
  const fittingExamples = view && (await filterExamples(examples, view, signal).catch(() => null));
  if (signal.aborted) return;
  container.ariaBusy = "false";
  renderChips(selectQuestions(fittingExamples ?? examples, Boolean(fittingExamples)), onAsk);
}

/** Lists {task, question, isMultilabel}: every task's first example, then every task's second, and so on. */
function listExamples(model) {
  const examples = Object.entries(model?.tasks ?? {}).flatMap(([task, { type, examples: questions }]) =>
    questions
      .slice(0, EXAMPLES_PER_TASK)
      .map((question, rank) => ({ task, question, rank, isMultilabel: type === "multilabel" })),
  );
  return examples.toSorted((a, b) => a.rank - b.rank).slice(0, maxQuestionCount);
}

async function filterExamples(examples, view, signal) {
  const fields = { question: examples.map(({ question }) => question), model: getSelectedModelId() };
  const answers = examples.length > 0 ? (await askAboutFrame(view, fields, signal)).answers : [];
  return FITTING_STATUSES.flatMap((status) => examples.filter((_, index) => answers[index].status === status));
}

/** A single-label task's examples ask much the same, whereas a multilabel task's ask about different labels. */
function selectQuestions(examples, includesEachLabel) {
  const isFirstOfTask = (example) => example === examples.find(({ task }) => task === example.task);
  return examples
    .filter((example) => isFirstOfTask(example) || (includesEachLabel && example.isMultilabel))
    .map(({ question }) => capitalize(question));
}

function renderChips(questions, onAsk) {
  const allChip = createChip("Ask all", () => onAsk(questions));
  allChip.classList.add("all");
  allChip.hidden = questions.length < 2;
  container.replaceChildren(...questions.map((question) => createChip(question, () => onAsk([question]))), allChip);
}
