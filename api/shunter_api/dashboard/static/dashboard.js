// Keeps the page fresh without moving anything under the operator, and drives the dialog and the notices.

const REFRESH_INTERVAL = 3000;
const NOTICE_LIFETIME = 6000;

const byId = (id) => document.getElementById(id);
const [refresher, dialog, notice, live, stale] = ["refresher", "dialog", "notice", "live", "stale"].map(byId);
const on = (event, listener) => document.addEventListener(event, listener);
const ticks = () => [...document.querySelectorAll("#list input[name=id]")];
const isLive = () => live.getAttribute("aria-pressed") === "true";
let refreshedAt = new Date();
let fading;

// Refreshing

const refresh = () => htmx.trigger(refresher, "refresh", {}, false);

function refreshUnlessBusy() {
  const reading = !getSelection().isCollapsed;
  if (isLive() && !(document.hidden || dialog.open || reading || "settled" in byId("main").dataset)) refresh();
}

setInterval(refreshUnlessBusy, REFRESH_INTERVAL);
on("visibilitychange", refreshUnlessBusy);

live.addEventListener("click", () => {
  live.setAttribute("aria-pressed", !isLive());
  live.textContent = isLive() ? "Live" : "Frozen";
  refreshUnlessBusy();
});

on("htmx:config:request", ({ target, detail: { ctx } }) => {
  const list = byId("list");
  if (target !== refresher || !list?.dataset.top) return;
  const inUse = scrollY > 0 || list.matches(":hover, :focus-within") || ticks().some((tick) => tick.checked);
  if (inUse) ctx.request.body.set("held_at", list.dataset.top);
});

// Failures. Only the dashboard's own answers are put into the page: a proxy's or the gateway's are not HTML of ours.

function showFailure(source, status) {
  const cause = status ? `Shunter answered ${status}.` : "Shunter cannot be reached.";
  if (source === refresher) {
    stale.textContent = `${cause} This page is as it was at ${refreshedAt.toISOString().slice(11, 19)} UTC.`;
    stale.hidden = false;
    return;
  }
  const callout = Object.assign(document.createElement("p"), { className: "callout bad" });
  callout.textContent = status < 500 ? cause : `${cause} The action may or may not have been carried out.`;
  callout.classList.toggle("floating", !dialog.open);
  callout.toggleAttribute("data-dismiss", !dialog.open);
  clearTimeout(fading);
  (dialog.open ? byId("refusal") : notice).replaceChildren(callout);
}

on("htmx:before:response", (event) => {
  const { response, hx, sourceElement } = event.detail.ctx;
  if (response.status < 400 || hx.refresh || (hx.retarget && sourceElement !== refresher)) return;
  event.preventDefault();
  showFailure(sourceElement, response.status);
});

on("htmx:error", ({ target }) => showFailure(target));

// Dialogs, notices and ticked rows

function countTicks() {
  if (!byId("tick-all")) return;
  const ticked = ticks().filter((tick) => tick.checked).length;
  byId("selected").textContent = `${ticked} selected`;
  Object.assign(byId("tick-all"), { checked: ticked === ticks().length, indeterminate: ticked % ticks().length > 0 });
}

on("htmx:after:settle", ({ target }) => {
  if (target === dialog) {
    dialog.showModal();
  } else if (target === notice) {
    clearTimeout(fading);
    if (notice.querySelector("[data-fades]")) fading = setTimeout(() => notice.replaceChildren(), NOTICE_LIFETIME);
  } else if (target.id === "refusal") {
    target.scrollIntoView({ block: "nearest" });
  } else if (target.id === "main") {
    refreshedAt = new Date();
    stale.hidden = true;
    countTicks();
  }
});

on("done", () => {
  dialog.close();
  refresh();
});

on("click", ({ target }) => {
  if (target.closest("[data-dismiss]")) dialog.open ? dialog.close() : notice.replaceChildren();
});

on("change", ({ target }) => {
  if (target.id === "tick-all") for (const tick of ticks()) tick.checked = target.checked;
  countTicks();
});

on("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.preventDefault();
    byId("find").focus();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  } else if (event.key === "Escape" && !dialog.open) {
    notice.replaceChildren();
  }
});

// A filter's URL names only what was filled in.
on("formdata", ({ target, formData }) => {
  if (target.matches(".filters")) for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
