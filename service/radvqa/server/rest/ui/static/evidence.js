// The evidence section of a card: candidates, similar cases and heat maps.
import { cloneTemplate } from "./dom.js";

/** Never rounds a probability to a certainty. */
export function formatPercent(probability) {
  if (probability > 0.99) return ">99%";
  return probability < 0.01 ? "<1%" : `${Math.round(probability * 100)}%`;
}

/** Fills `details`. A heat map's button calls `onShowHeatMap(rows, title)`. */
export function renderEvidence(details, answer, onShowHeatMap) {
  const bindHeatMapButton = (button, rows, title) => {
    button.hidden = !rows;
    button.addEventListener("click", () => onShowHeatMap(rows, title));
  };
  const candidateRows = answer.candidates.map((candidate) => {
    const row = createCandidateRow(candidate);
    bindHeatMapButton(row.querySelector("button"), candidate.heat_map, candidate.answer);
    return row;
  });
  details.hidden = candidateRows.length === 0;
  if (details.hidden) return;
  renderTable(details.querySelector(".candidates"), candidateRows);
  renderTable(details.querySelector(".cases"), answer.similar_cases.map(createCaseRow));
  bindHeatMapButton(details.querySelector(".show-heat-map"), answer.heat_map, answer.question);
  details.querySelector(".calibration-note").hidden =
    answer.status !== "answered" || formatPercent(answer.confidence) === formatPercent(answer.candidates[0].probability);
}

function renderTable(table, rows) {
  table.tBodies[0].replaceChildren(...rows);
  table.hidden = rows.length === 0;
}

function createCandidateRow({ answer, probability }) {
  const row = cloneTemplate("candidate-template");
  row.querySelector(".name").textContent = answer;
  row.querySelector("button").ariaLabel = `Map of ${answer}`;
  row.querySelector(".bar i").style.width = `${probability * 100}%`;
  row.querySelector("td").textContent = formatPercent(probability);
  return row;
}

function createCaseRow({ id, answer, similarity }) {
  const row = cloneTemplate("case-template");
  row.querySelector(".name").textContent = answer;
  row.querySelector("small").textContent = id;
  row.querySelector("td").textContent = similarity.toFixed(2);
  return row;
}
