// One card for each question: pending at first, then an answer or an error.
import { capitalize, cloneTemplate, createChip, createElement, getElement, setChildren, setText } from "./dom.js";
import { formatPercent, renderEvidence } from "./evidence.js";
import { formatModelId } from "./models.js";
import { findFrameIndex, formatSeriesName, hasSamePixels } from "./study.js";
import { getCurrentView, revealView, setOverlay } from "./viewer.js";

const STATUS_TEXTS = {
  pending: { badge: "Asking" },
  answered: { badge: "Answered" },
  uncertain: { badge: "Uncertain", headline: "Not sure enough to answer" },
  unsupported_question: { badge: "Declined", headline: "Not a question it can answer" },
  unsupported_image: { badge: "Declined", headline: "Not for this image" },
  failed: { badge: "Error", headline: "The request failed" },
};

const cardList = getElement("answers");
const subjectsByCard = new WeakMap();

export function clearCards() {
  cardList.replaceChildren();
  getElement("announcement").textContent = "";
}

/** Adds pending cards above the others. Their `subject` is {view, isSeries}: a frame, or the view's series. */
export function addCards(questions, subject) {
  for (const details of cardList.querySelectorAll("details")) details.open = false;
  const cards = questions.map((question) => {
    const card = cloneTemplate("card-template");
    subjectsByCard.set(card, subject);
    card.querySelector(".question").textContent = question;
    card.querySelector(".stale-note span").textContent = `About ${formatSubject(subject)}, not what is on screen.`;
    card.querySelector(".stale-note button").addEventListener("click", () => revealView(subject.view));
    setStatus(card, "pending");
    return card;
  });
  cardList.prepend(...cards);
  cardList.scrollTop = 0;
  cards[0].scrollIntoView({ block: "nearest" });
  markStaleCards();
  return cards;
}

/** Marks the cards that are about another series, frame or window than the one on screen. */
export function markStaleCards() {
  const currentView = getCurrentView();
  for (const card of cardList.children) {
    const { view, isSeries } = subjectsByCard.get(card);
    const isCurrent = isSeries ? view.series === currentView.series : hasSamePixels(view, currentView);
    card.classList.toggle("stale", !isCurrent);
    card.querySelector(".stale-note").hidden = isCurrent;
  }
}

/** Fills `cards` with the answers of `reply`. An example question calls `onAsk(questions)`. */
export function renderReply(cards, reply, onAsk) {
  cards.forEach((card, index) => renderAnswer(card, reply.answers[index], reply, onAsk));
  // A finding that is present has the map that matters most.
  const answers = reply.answers.filter((answer) => answer.heat_map);
  const answer = answers.find(({ statements }) => statements.some(({ present }) => present)) ?? answers[0];
  if (answer) setOverlay(subjectsByCard.get(cards[0]).view, answer.heat_map, answer.question);
}

export function renderError(card, message, onRetry) {
  setStatus(card, "failed");
  setText(card.querySelector(".reason"), message);
  setChildren(card.querySelector(".actions"), [createChip("Try again", onRetry)]);
}

/** Opens the evidence of a lone card, and gives every card's text to screen readers. */
export function announceCards(cards) {
  cards[0].querySelector("details").open = cards.length === 1;
  cards[0].scrollIntoView({ block: "nearest" });
  const parts = cards.flatMap((card) => [...card.querySelectorAll("[data-announce]:not([hidden])")]);
  getElement("announcement").textContent = parts.map((part) => part.innerText).join(" ");
}

function renderAnswer(card, answer, reply, onAsk) {
  const subject = subjectsByCard.get(card);
  setStatus(card, answer.status, answer.answer);
  setText(card.querySelector(".interpretation"), formatInterpretation(answer));
  setText(card.querySelector(".reason"), answer.reason);
  setText(card.querySelector(".source"), formatSource(answer, reply, subject));
  const warnings = answer.warnings.map((textContent) => createElement("li", { textContent }));
  setChildren(card.querySelector(".warnings"), warnings);
  setChildren(card.querySelector(".actions"), createActionChips(answer, subject.view, onAsk));
  card.querySelector(".image-advice").hidden = answer.status !== "unsupported_image";
  card.querySelector(".confidence").hidden = answer.status !== "answered";
  card.querySelector(".confidence strong").textContent = formatPercent(answer.confidence);
  renderEvidence(card.querySelector("details"), answer, (rows, title) => {
    setOverlay(subject.view, rows, title);
    revealView(subject.view);
  });
}

function createActionChips(answer, { study, series }, onAsk) {
  if (answer.status === "unsupported_image") {
    return [createChip("Open another image", () => getElement("file").click())];
  }
  const exampleChips = answer.examples.map((question) => createChip(capitalize(question), () => onAsk([question])));
  const frameChips = answer.frames.map((frame) => {
    // The view has no window, because a series is read with each frame's default one.
    const view = { study, series, frameIndex: findFrameIndex(series, frame) };
    return createChip(`Frame ${view.frameIndex + 1}`, () => revealView(view));
  });
  return [...exampleChips, ...frameChips];
}

function setStatus(card, status, answerText) {
  const badge = card.querySelector(".badge");
  card.dataset.status = badge.dataset.status = status;
  badge.textContent = STATUS_TEXTS[status].badge;
  card.querySelector(".headline").textContent = answerText ?? STATUS_TEXTS[status].headline ?? "";
}

function formatInterpretation({ question, interpreted_as }) {
  const normalizeText = (text) => text.toLowerCase().replace(/[?\s]+$/, "");
  const isReworded = interpreted_as && normalizeText(interpreted_as) !== normalizeText(question);
  return isReworded ? `Interpreted as: ${interpreted_as}` : null;
}

function formatSource({ source }, { model, frames_read, frame_count }, subject) {
  const origin = { image: "From the pixels", metadata: "From the file's header" }[source];
  const extent = subject.isSeries ? `${frames_read} of ${frame_count} frames read` : formatFrame(subject.view);
  return [origin, extent, formatModelId(model)].filter(Boolean).join(" · ");
}

function formatSubject({ view, isSeries }) {
  const seriesName = view.series.summary && formatSeriesName(view.series);
  const frame = isSeries ? null : formatFrame(view);
  return [seriesName, frame].filter(Boolean).join(", ") || "the default window";
}

function formatFrame({ frameIndex, frameCount, window }) {
  const frame = frameCount > 1 && `frame ${frameIndex + 1} of ${frameCount}`;
  return [frame, window && `level ${window.center}, width ${window.width}`].filter(Boolean).join(", ");
}
