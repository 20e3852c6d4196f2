// Conveniences only: every link and form works without this file.

// Pressing a key clicks the element whose data-key lists it, or focuses it if it is a field.
// On the label form, the keys answer the first question that is still open, or that only shows a saved answer.
document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("textarea, select, input:not([type=radio], [type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = document.querySelector(`[data-key~="${CSS.escape(event.key)}"]:not(.question:not([data-saved]):has(:checked) *)`);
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

// After the label form's last answer, Enter saves.
document.addEventListener("click", (event) => {
  if (!event.target.matches(".question input")) return;
  const form = event.target.form;
  delete event.target.closest(".question").dataset.saved;
  if (form.matches(":valid") && document.activeElement !== event.target) form.querySelector("button").focus({ preventScroll: true });
});

// Editing a form withdraws its preview. The server would refuse the approval anyway.
document.addEventListener("input", (event) => {
  const form = event.target.form;
  const preview = form?.querySelector("[data-preview]");
  if (!preview || preview.contains(event.target)) return;
  preview.remove();
  form.querySelector("[data-withdrawn]").hidden = false;
});

// Where htmx could not be fetched, nothing else would refresh a job's progress.
setInterval(() => {
  if (!window.htmx && document.querySelector("[data-running]")) location.reload();
}, 2000);
