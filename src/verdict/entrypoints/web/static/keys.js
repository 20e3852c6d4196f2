// Conveniences only: every link and form works without this file.

// Pressing a key clicks the element whose data-key lists it, or focuses it if it is a field.
// On the label form, the keys answer the first question that is still open, or that only shows a saved answer.
// Once all are answered, they correct the last.
document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("textarea, select, input:not([type=radio], [type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const controls = [...document.querySelectorAll(`[data-key~="${CSS.escape(event.key)}"]`)];
  const control = controls.find((each) => !each.closest(".question:not([data-saved]):has(:checked)")) ?? controls.at(-1);
  if (!control) return;
  event.preventDefault();
  if (control.matches("textarea, input:not([type=radio], [type=checkbox])")) control.focus();
  else control.click();
});

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-print]")) window.print();
});

// The phone's menu closes on Escape, and when a click or the focus goes elsewhere.
for (const name of ["click", "focusin", "keydown"]) {
  document.addEventListener(name, (event) => {
    const menu = document.querySelector(".menu[open]");
    if (!menu || (name === "keydown" ? event.key !== "Escape" : menu.contains(event.target))) return;
    menu.open = false;
    if (name !== "keydown") return;
    event.stopPropagation();
    menu.querySelector("summary").focus();
  }, true);
}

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
  const previewsItself = window.htmx && event.target.matches("[data-live] select");
  if (!preview || previewsItself || preview.contains(event.target)) return;
  preview.remove();
  form.querySelector("[data-withdrawn]").hidden = false;
});

// Safari gives the keyboard no way into a box that scrolls, unless it is a tab stop.
function markScrollers() {
  for (const box of document.querySelectorAll(".scroll, .paths, .mapping > div")) {
    if (box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight) box.tabIndex = 0;
  }
}
for (const name of ["load", "resize", "toggle", "htmx:afterSettle"]) window.addEventListener(name, markScrollers, true);

// Where htmx could not be fetched, nothing else would refresh a job's progress.
setInterval(() => {
  if (!window.htmx && document.querySelector("[data-running]")) location.reload();
}, 2000);
