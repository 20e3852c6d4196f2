// Conveniences only: every link and form works without this file.

// Pressing a key clicks the element whose data-key lists it, or focuses it if it is a field.
document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("textarea, select, input:not([type=radio], [type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = document.querySelector(`[data-key~="${CSS.escape(event.key)}"]`);
  if (!control) return;
  event.preventDefault();
  if (control.matches("textarea, input:not([type=radio], [type=checkbox])")) control.focus();
  else control.click();
});

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-print]")) window.print();
});

document.addEventListener("htmx:sendError", () => {
  document.querySelector(".offline").hidden = false;
});
document.addEventListener("htmx:afterOnLoad", () => {
  document.querySelector(".offline").hidden = true;
});

// P, F and U answer the first open question of the label form. After the last, Enter saves.
document.addEventListener("change", (event) => {
  const question = event.target.closest(".question");
  if (!question) return;
  for (const answer of question.querySelectorAll("[data-key]")) answer.removeAttribute("data-key");
  const form = question.closest("form");
  if (!form.querySelector("[data-key]")) form.querySelector("button").focus({ preventScroll: true });
});

// Where htmx could not be fetched, nothing else would refresh a job's progress.
setInterval(() => {
  if (!window.htmx && document.querySelector("[data-running]")) location.reload();
}, 2000);
