// Keeps the page fresh, and turns its buttons into calls of the API. Users' text is only ever set as textContent.
(() => {
  "use strict";

  const settings = document.currentScript.dataset;
  const page = document.getElementById("tx-page");
  const dialog = document.getElementById("tx-dialog");
  const part = (name) => document.getElementById(`tx-dialog-${name}`);
  const note = dialog.querySelector("input");
  const REFRESH_MS = 3000;
  const MOST_NOTE_BYTES = 500;

  const ACTIONS = {
    pause: {
      confirm: "Pause",
      warning: "Runs that have not started are withdrawn. On resume, missed slots are skipped; an overdue one-shot runs.",
      takesNote: true,
      report: () => "is paused.",
    },
    resume: { report: ({ schedule }) => `is ${schedule.state}.` },
    retry: { route: "resume", report: () => "is being tried again." },
    trigger: {
      confirm: "Trigger",
      warning: "It runs once more, now. Its regular runs stay as they are.",
      report: ({ run }) => (run.status === "skipped" ? "was not run: another run is still open." : "was triggered."),
    },
    cancel: {
      confirm: "Cancel schedule",
      warning: "Nothing of it starts again, not even a run that is already queued. It can't be resumed.",
      style: "danger",
      report: ({ cancelled }) => (cancelled ? "is cancelled." : "was not stopped: it had already started or ended."),
    },
  };

  function toast(text, style) {
    const element = document.createElement("div");
    element.className = `toast toast-body tx-text text-bg-${style} border-0`;
    element.setAttribute("role", style === "danger" ? "alert" : "status");
    element.textContent = text;
    element.addEventListener("hidden.bs.toast", () => element.remove());
    document.getElementById("toast-container").append(element);
    new bootstrap.Toast(element, { delay: style === "danger" ? 15000 : 5000 }).show();
  }

  // Resolves to the note, or to null if the user went back.
  function confirmed(action, name) {
    part("title").textContent = `${action.confirm} ${name}?`;
    part("text").textContent = action.warning;
    part("note").hidden = !action.takesNote;
    part("go").textContent = action.confirm;
    part("go").className = `btn btn-${action.style || "primary"}`;
    note.value = dialog.returnValue = "";
    note.setCustomValidity("");
    dialog.showModal();
    return new Promise((resolve) => {
      dialog.onclose = () => resolve(dialog.returnValue === "go" ? note.value : null);
    });
  }

  // Not relative: fetch refuses a URL that inherits a user and password from the page's address.
  const absolute = (path) => location.origin + path;

  async function perform(button) {
    const { action: verb, schedule: query } = button.dataset;
    const action = ACTIONS[verb];
    const named = new URLSearchParams(query);
    const name = `“${named.get("id")}”` + (named.has("tenant") ? ` of ${named.get("tenant")}` : "");
    const text = action.confirm ? await confirmed(action, name) : "";
    if (text === null) return;
    button.disabled = true;
    try {
      const response = await fetch(absolute(`${settings.api}/${action.route || verb}?${query}`), {
        method: "POST",
        headers: { "X-XSRFToken": settings.xsrf },
        body: new URLSearchParams({ note: text }),
      });
      const answer = await response.json();
      toast(response.ok ? `${name} ${action.report(answer)}` : answer.error, response.ok ? "success" : "danger");
    } catch {
      toast("Flower did not answer. The change may or may not have been stored.", "danger");
    }
    button.disabled = false;
    await refresh();
  }

  const regions = (root) => [...root.querySelectorAll("[data-live]")];
  const layout = (root) => regions(root).map((region) => region.id).join();
  const identity = (element) => element.getAttribute("href") ?? element.dataset.schedule ?? element.tagName;

  function update(region, fresh) {
    for (const details of region.querySelectorAll("details[open]")) {
      fresh.querySelector(`#${details.id}`)?.setAttribute("open", "");
    }
    if (region.innerHTML === fresh.innerHTML) return;
    const controls = () => [...region.querySelectorAll("a, button, summary")];
    const alike = (name) => controls().filter((control) => identity(control) === name);
    const focused = region.contains(document.activeElement) ? identity(document.activeElement) : null;
    const place = alike(focused).indexOf(document.activeElement);
    region.replaceChildren(...fresh.childNodes);
    alike(focused)[place]?.focus({ preventScroll: true });
  }

  let latest = 0;

  async function refresh(isWanted = () => true) {
    const number = ++latest;
    const text = await fetch(absolute(location.pathname + location.search)).then((r) => r.text()).catch(() => "");
    // An answer that was overtaken may show the state from before an action.
    if (number !== latest || !isWanted()) return;
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("tx-page");
    page.classList.toggle("tx-stale", !fresh);
    if (!fresh) return;
    if (layout(fresh) !== layout(page)) page.replaceChildren(...fresh.childNodes);
    else for (const region of regions(page)) update(region, fresh.querySelector(`#${region.id}`));
  }

  async function keepFresh() {
    const isIdle = () => !document.hidden && !String(getSelection()) && !page.matches(":active");
    if (isIdle()) await refresh(isIdle);
    setTimeout(keepFresh, REFRESH_MS);
  }

  page.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    if (button) perform(button);
  });
  note.addEventListener("input", () => {
    const isTooLong = new Blob([note.value]).size > MOST_NOTE_BYTES;
    note.setCustomValidity(isTooLong ? `A note holds at most ${MOST_NOTE_BYTES} bytes. Shorten it.` : "");
  });
  part("back").addEventListener("click", () => dialog.close());
  if ("refresh" in settings) setTimeout(keepFresh, REFRESH_MS);
})();
