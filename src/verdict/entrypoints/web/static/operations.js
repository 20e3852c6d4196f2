// The host's Operations adapter. Every field of its answers is optional, and is written as text, never as HTML.
(() => {
  const endpoint = document.currentScript.dataset.url;
  const POLL_MS = 60_000;
  const TONES = { available: "better", succeeded: "better", partial: "changed", unavailable: "worse", failed: "worse" };
  const UNITS = {
    percent: (value) => `${plain(100 * value)}%`,
    ms: (value) => `${plain(value)} ms`,
    usd: (value) => value.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: 4 }),
    rpm: (value) => `${plain(value)}/min`,
  };

  const plain = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
  const text = (value) => (["string", "number"].includes(typeof value) ? String(value) : "");
  const listed = (items) => (Array.isArray(items) ? items : []);
  const records = (items, limit) => listed(items).filter((item) => item && typeof item === "object").slice(0, limit);
  const joined = (...parts) => parts.filter(Boolean).join(" · ");
  const badge = (word) => text(word) && element("span", `badge ${TONES[word] ?? "muted"}`, text(word));

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children.filter(Boolean));
    return made;
  }

  function moment(written) {
    const time = new Date(text(written));
    return isNaN(time) ? "" : `${time.toISOString().slice(0, 16).replace("T", " ")} UTC`;
  }

  async function ask(url, options) {
    const response = await fetch(url, { signal: AbortSignal.timeout(30_000), redirect: "error", ...options });
    const body = await response.json().catch(() => undefined);
    if (!response.ok) throw new Error(joined(`The host answered ${response.status}`, text(body?.detail ?? body?.message)));
    if (body === undefined) throw new Error("The host's answer is not JSON");
    return body ?? {};
  }

  function tell(message, tone) {
    const notice = document.querySelector("[data-operations-notice]");
    if (!notice) return;
    Object.assign(notice, { textContent: message, className: `notice ${tone}`, hidden: false });
    notice.scrollIntoView({ block: "nearest" });
  }

  async function startJob(job, button) {
    button.disabled = true;
    try {
      const headers = { "Content-Type": "application/json", "X-CSRF-Token": text((await ask(endpoint)).csrfToken) };
      await ask(`${endpoint.replace(/\/$/, "")}/jobs`, { method: "POST", headers, body: JSON.stringify(job) });
      tell(`The host accepted the job ${job.kind}. Its result is listed under Settings → Integrations.`, "better");
      await refresh();
    } catch (error) {
      tell(`The job could not be started. ${error.message}`, "worse");
    } finally {
      button.disabled = false;
    }
  }

  function sparkline(series) {
    const values = records(listed(series).slice(-500)).map((point) => point.value).filter(Number.isFinite);
    if (values.length < 2) return null;
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const drawing = document.querySelector("#sparkline").content.firstElementChild.cloneNode(true);
    const points = values.map((value, at) => [at / (values.length - 1), high > low ? (high - value) / (high - low) : 0.5]);
    drawing.firstElementChild.setAttribute("points", points.join(" "));
    return drawing;
  }

  function metric({ id, label, unit, status, value, message, series }) {
    const shown = Number.isFinite(value) ? (Object.hasOwn(UNITS, unit) ? UNITS[unit] : plain)(value) : "–";
    const note = element("small", "", status !== "available" && badge(status), " ", text(message));
    return element("div", "stat", element("span", "", text(label ?? id)), element("strong", "", shown), sparkline(series), note);
  }

  function metrics(items) {
    const groups = Map.groupBy(items, (each) => text(each.group) || "Metrics");
    return [...groups].flatMap(([name, own]) => [element("h2", "", name), element("div", "stats", ...own.map(metric))]);
  }

  function action({ id, label, description, enabled, disabledReason }) {
    const button = element("button", "quiet", text(label ?? id));
    button.disabled = enabled === false || !text(id);
    button.addEventListener("click", () => startJob({ kind: text(id) }, button));
    return element("p", "row", button, element("span", "muted", joined(text(description), button.disabled && text(disabledReason))));
  }

  function link({ label, url }) {
    if (!URL.canParse(text(url)) || new URL(url).protocol !== "https:") return null;
    const attributes = { href: url, target: "_blank", rel: "noopener noreferrer" };
    return element("p", "", Object.assign(element("a", "", text(label) || url), attributes));
  }

  function job({ id, kind, status, startedAt, finishedAt, summary, logs }) {
    const lines = listed(logs).slice(-50).map(text).join("\n");
    const times = joined(text(id), moment(startedAt), moment(finishedAt) && `ended ${moment(finishedAt)}`);
    return element(
      "article",
      "entry",
      element("p", "row", element("strong", "", text(kind)), badge(status), element("small", "", times)),
      element("p", "", text(summary)),
      lines && element("details", "", element("summary", "", "Log"), element("pre", "", lines)),
    );
  }

  function card(title, children) {
    return children.some(Boolean) ? [element("h2", "", title), element("section", "card", ...children)] : [];
  }

  async function refresh() {
    const panel = document.querySelector("[data-operations-panel]");
    if (!panel) return;
    try {
      const state = await ask(endpoint);
      const period = text(state.windowMinutes) && `the last ${state.windowMinutes} minutes`;
      const parts = [
        ...metrics(records(state.metrics, 100)),
        ...card("Actions", records(state.actions, 20).map(action)),
        ...card("Jobs", records(state.jobs, 50).map(job)),
        ...card("Links", records(state.links, 20).map(link)),
      ];
      const about = element("small", "", joined(moment(state.generatedAt), period, !parts.length && "The host reports nothing"));
      panel.replaceChildren(element("p", "row", badge(state.status), about), ...parts);
    } catch (error) {
      panel.replaceChildren(element("p", "notice worse", `Operations are unavailable. ${error.message}. Trying again in a minute.`));
    }
  }

  function jobOf(form, kind) {
    const fields = [...new FormData(form)].filter(([name, value]) => value && name !== "_csrf_token");
    const typed = fields.map(([name, value]) => [name, /^(lookback_days|expected_generation)$/.test(name) ? Number(value) : value]);
    const job = { kind, ...Object.fromEntries(typed) };
    if (kind === "cluster_fit") job.cutoff = (job.cutoff ? new Date(`${job.cutoff}Z`) : new Date()).toISOString();
    if (["cluster_fit", "cluster_refit", "cluster_rename"].includes(kind)) delete job.version;
    if (!["cluster_activate", "cluster_rollback"].includes(kind)) delete job.expected_generation;
    if (job.strategy === "explicit") delete job.model_path;
    return job;
  }

  // In the capturing phase, so that htmx never sends the form to Verdict.
  document.addEventListener(
    "submit",
    (event) => {
      if (!event.submitter?.value.startsWith("cluster_")) return;
      event.preventDefault();
      event.stopPropagation();
      startJob(jobOf(event.target, event.submitter.value), event.submitter);
    },
    true,
  );
  document.addEventListener("htmx:afterSettle", refresh);
  setInterval(refresh, POLL_MS);
  refresh();
})();
